"""The methods of training, a file each, and the parts to build one's own from.

See docs/methods.md. A method's options are needed for `--help`, so the files here import torch only
inside the steps that use it.
"""

from typing import TYPE_CHECKING

from fednews.shared.lazy import lazy_names
from fednews.shared.protocol.rounds import PlainSum, Query
from fednews.simulations.methods.method import (
    Method,
    MethodOptions,
    PrivacyStatement,
    Readers,
    Supports,
    Total,
    Traffic,
    Trust,
)
from fednews.simulations.methods.private import Private
from fednews.simulations.methods.sampled_gaussian import SampledGaussian, standard_normal

if TYPE_CHECKING:
    from fednews.simulations.devices.client_side import ClientSide
    from fednews.simulations.training.server_side import ServerSide

__all__ = [
    "ClientSide",
    "Method",
    "MethodOptions",
    "PlainSum",
    "PrivacyStatement",
    "Private",
    "Query",
    "Readers",
    "SampledGaussian",
    "ServerSide",
    "Supports",
    "Total",
    "Traffic",
    "Trust",
    "standard_normal",
]
__getattr__ = lazy_names(
    __name__,
    {
        "ClientSide": "fednews.simulations.devices.client_side",
        "ServerSide": "fednews.simulations.training.server_side",
    },
)
