"""`local`: as `private`, but each device adds all of the noise.

Guarantee: each upload is private by itself, whatever the server and other devices do.
"""

from dataclasses import replace

from fednews.simulations.methods.method import Trust
from fednews.simulations.methods.private import Private


class Local(Private):
    """Local differential privacy, which trusts nobody and needs far more readers."""

    name = "local"
    summary = (
        "Each device adds enough noise to hide its update alone, so nobody need be trusted. "
        "That takes far more readers."
    )
    trust = Trust(
        trusts="Nobody", server_sees="No more than each reader's vector under the full noise"
    )
    supports = replace(Private.supports, local_noise=True, growing_rounds=False)
    preset = {"trending_share": 0.0}  # each device's full noise would drown any trend
