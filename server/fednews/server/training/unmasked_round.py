"""A simulation's shortcut for a round: no masks, and each cohort's noise drawn at once."""

from collections.abc import Sequence

import numpy as np

from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import NoisySum, PlainSum, Round


def unmasked_sums(
    round_: Round, by_host: Sequence[Sequence[PlainSum]], seed: int | None
) -> list[NoisySum]:
    """Return each cohort's sum, with the noise that its devices' shares would add up to.

    `by_host` has each process's clipped sum for each cohort. The noise is drawn here, and not in
    those processes, so that a seed gives the same however the devices are divided between them.
    """
    query = round_.query
    sums = []
    for index, parts in enumerate(zip(*by_host, strict=True)):
        total = np.sum([part.total for part in parts], axis=0)
        devices = sum(part.devices for part in parts)
        noise = Randomness.for_simulation(seed, *query.naming(query.number, index, 0))
        mechanism = round_.cohorts[index].mechanism
        sums.append(NoisySum(mechanism.privatise_sum(total, devices, noise), devices))
    return sums
