"""What every attack on a mechanism shares: a planted device, and the evidence that finds it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Values in which the canary has nothing would only add noise that the attacker ignores.
LENGTH = 2
CANARY_CLIPS = 100
Floats = NDArray[np.float64]


class Release(NamedTuple):
    """One noisy sum that the canary may be in."""

    noises: int  # that are drawn for it, and that the attacker does not know
    # From whether the canary has data, and a number of trials, to evidence: [tests, trials].
    observe: Callable[[bool, int], Floats]
