"""What a device does to its vector before it shares it, and the noise that each aggregator adds."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.accounting import skellam_renyi_of_each
from fednews.shared.privacy.clipping import clip_factors
from fednews.shared.privacy.noise import MIN_VARIANCE
from fednews.shared.privacy.randomness import Randomness

MAX_VARIANCE = 2**48
MAX_LEVELS = 255
# The levels reach this many standard deviations of a rotated vector that is one clip long. So no
# vector that passes the proof is longer than this many clips.
RANGE_IN_CLIPS = 3
# Rounding a value up or down at random adds this much to its square, on average.
_ROUNDING_VARIANCE = 1 / 6
# A vector whose integers are too long is shrunk by at least this factor.
_LEAST_SHRINKING = 0.98
Floats = NDArray[np.floating]
Integers = NDArray[np.int64]


def squared_bound_for(length: int, levels: int) -> int:
    """Return a squared norm that most vectors of one clip stay within, once they are rounded."""
    norm = levels // 2 * math.sqrt(length) / RANGE_IN_CLIPS
    deviation = 2 * norm * math.sqrt(_ROUNDING_VARIANCE)
    return math.ceil(norm**2 + length * _ROUNDING_VARIANCE + deviation)


def squared_norms(integers: Integers) -> Integers:
    """Return the exact square of each row's norm."""
    return np.asarray(np.einsum("...v,...v->...", integers, integers))


@dataclass(frozen=True)
class UploadMechanism:
    """The Skellam mechanism, with the whole noise added by each of two aggregators.

    Guarantee: if either of them is honest, a task costs a reader at most `renyi` of the sum of the
    norms of that reader's integers in it. No other device plays any part in that.
    """

    length: int  # values in a vector
    levels: int  # that a value may take; odd, so that zero is one of them
    clip: float  # bound on a vector's L2 norm
    squared_bound: int  # on the L2 norm of one upload's integers
    variance: int  # of the noise that each aggregator adds to each integer

    def __post_init__(self) -> None:
        """Refuse figures for which the guarantee would not hold, whoever sent them."""
        if self.variance % 2 or not MIN_VARIANCE <= self.variance <= MAX_VARIANCE:
            raise ValueError(f"the noise's variance must be even, and from {MIN_VARIANCE} to 2^48")
        if self.levels % 2 == 0 or not 3 <= self.levels <= MAX_LEVELS:
            raise ValueError(f"the number of levels must be odd, and from 3 to {MAX_LEVELS}")
        if not (self.length > 0 and 1e-30 < self.clip < 1e30 and 0 < self.squared_bound < 2**48):
            raise ValueError("the length, the clip or the bound on the norm is out of range")

    @property
    def reach(self) -> int:
        """The largest size of one integer."""
        return self.levels // 2

    @property
    def scale(self) -> float:
        """The number of integer steps in one unit of the vector."""
        return self.reach * math.sqrt(self.length) / (RANGE_IN_CLIPS * self.clip)

    @property
    def bound(self) -> float:
        """The largest norm of one honest upload's integers: Δ."""
        return math.sqrt(self.squared_bound)

    @property
    def noise_multiplier(self) -> float:
        """One aggregator's noise, as a multiple of the bound."""
        return math.sqrt(self.variance) / self.bound

    def renyi(self, order: int, norms: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the cost of a task to readers whose integers in it have these sums of norms."""
        return skellam_renyi_of_each(order, self.variance, norms, self.length)

    def clipped(self, vectors: Floats) -> NDArray[np.float32]:
        """Return each row cut to the clip, and in integer steps. What is not finite gives zeros."""
        with np.errstate(all="ignore"):
            norms = np.linalg.norm(vectors, axis=1, keepdims=True)
            factors = clip_factors(norms, self.clip)
            return np.where(factors > 0, vectors * (factors * self.scale), 0).astype(np.float32)

    def rounded(self, steps: Floats, squared_limits: Integers, randomness: Randomness) -> Integers:
        """Round each row up or down at random, to integers within its limit and the bound.

        A row that comes out too long is shrunk and rounded again. Zeros stay zeros.
        """
        limits = squared_limits.clip(0, self.squared_bound)
        integers = np.zeros(steps.shape, np.int64)
        rows = np.arange(len(steps))
        while len(rows):
            draws = randomness.for_rows(rows, steps.shape[1])
            candidates = np.floor(steps + draws * np.float32(2**-16)).clip(-self.reach, self.reach)
            integers[rows] = candidates
            squares = squared_norms(integers[rows])
            too_long = squares > limits[rows]
            rows = rows[too_long]
            factors = np.sqrt(limits[rows] / squares[too_long]).clip(max=_LEAST_SHRINKING)
            steps = steps[too_long] * factors[:, None].astype(np.float32)
        return integers
