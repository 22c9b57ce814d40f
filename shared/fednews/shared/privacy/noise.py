"""Skellam noise: the difference of two Poisson draws.

A sum of Skellam draws is Skellam with the sum of their variances. So devices can each add a share,
and a simulation can draw the shares of many devices at once.
"""

import bisect
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.randomness import Randomness

# Below this the sampler's series loses accuracy, so no plan asks for a smaller share.
MIN_VARIANCE = 128


def skellam(variance: int, length: int, randomness: Randomness) -> NDArray[np.int64]:
    """Draw `length` values of mean zero. The variance is 0, or even and at least MIN_VARIANCE."""
    if variance == 0:
        return np.zeros(length, np.int64)
    if variance < MIN_VARIANCE or variance % 2:
        raise ValueError(f"a Skellam variance must be even and at least {MIN_VARIANCE}")
    draws = _centred_poisson(variance / 2, 2 * length, randomness)
    return draws[:length] - draws[length:]


def least_variance(is_enough: Callable[[int], bool]) -> int:
    """Return the least variance that can be drawn and `is_enough`; if none is, one past any use."""
    variances = range(MIN_VARIANCE, 2**62, 2)
    return MIN_VARIANCE + 2 * bisect.bisect_left(variances, True, key=is_enough)


def skellam_tail(variance: float, chance: float) -> float:
    """Return a size that a draw exceeds with at most this chance, by Bernstein's inequality."""
    log = math.log(2 / chance)
    return math.sqrt(2 * variance * log) + 2 * log / 3


def _centred_poisson(mean: float, count: int, randomness: Randomness) -> NDArray[np.int64]:
    """Draw Poisson(mean) - mean by transformed rejection (Hörmann, 1993).

    numpy's sampler takes no cryptographic generator, and its test of a draw cancels to rounding
    error at the means needed here. Working with the distance from the mean avoids that.
    """
    # The constants, and the names a, b, u and v, are those of the paper's algorithm PTRS.
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = -0.059 + 0.02483 * b
    envelope = 1.1239 + 1.1328 / (b - 3.4)
    squeeze = 0.9277 - 3.6224 / (b - 2)
    draws = np.empty(count, np.int64)
    filled = 0
    while filled < count:
        tries = min(16_384, int(1.2 * (count - filled)) + 16)  # few enough to stay in cache
        u = randomness.uniform(tries) - 0.5
        v = randomness.uniform(tries)
        edge = 0.5 - np.abs(u)
        distance = np.floor((2 * a / edge + b) * u + 0.43)
        accepted = (edge >= 0.07) & (v <= squeeze)
        unsure = np.flatnonzero(~accepted & (distance > -mean))
        height = v[unsure] * envelope / (a / edge[unsure] ** 2 + b)
        accepted[unsure] = np.log(height) <= _poisson_log_mass(mean, distance[unsure])
        kept = distance[accepted][: count - filled]
        draws[filled : filled + len(kept)] = kept
        filled += len(kept)
    return draws


def _poisson_log_mass(mean: float, distance: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the log of the chance of drawing `mean + distance`, by Stirling's series."""
    k = mean + distance
    stirling = (1 / 12 - (1 / 360 - 1 / (1260 * k * k)) / (k * k)) / k
    return distance - k * np.log1p(distance / mean) - np.log(2 * math.pi * k) / 2 - stirling
