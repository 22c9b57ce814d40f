"""What each device of one cohort does to its vector: clip, round, add a share of noise."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.accounting import skellam_renyi
from fednews.shared.privacy.clipping import clip_factors
from fednews.shared.privacy.noise import MIN_VARIANCE, skellam, skellam_tail
from fednews.shared.privacy.randomness import Randomness

MAX_COHORT = 100_000
WORD_BITS = 32
WRAP_CHANCE = 2.0**-40
# Room for the rounding error of norms taken in fp32.
_FLOAT_MARGIN = 0.999


@dataclass(frozen=True)
class Mechanism:
    """The Skellam mechanism, shared out over a cohort.

    Guarantee: a server that sees only a sum over at least `min_survivors` devices, and knows the
    vectors and noise of `colluders` of them, learns at most `renyi(order)` about any other reader.
    If `local`, every upload is private by itself.

    How the server comes to see only the sum is not decided here. Each way to aggregate adds its own
    terms in a subclass, as `MaskedMechanism` does, and says how often it may fail.
    """

    length: int  # values in a vector
    clip: float  # bound on a vector's L2 norm
    sensitivity: int  # bound on the L2 norm of a device's integers, before noise
    share_variance: int  # of the noise that one device adds to each integer
    cohort: int
    min_survivors: int
    colluders: int
    local: bool

    def __post_init__(self) -> None:
        """Refuse figures for which the guarantee would not hold, whoever sent them."""
        if not 0 <= self.colluders < self.min_survivors <= self.cohort <= MAX_COHORT:
            raise ValueError("the cohort, its survivors and its colluders do not add up")
        if not (self.length > 0 and 1e-30 < self.clip < 1e30 and self.scale > 0):
            raise ValueError("the length, the clip or the sensitivity is out of range")
        if self.share_variance % 2 or 0 < self.share_variance < MIN_VARIANCE:
            raise ValueError("no noise of this variance can be drawn")

    @property
    def scale(self) -> float:
        """The number of integer steps in one unit of gradient.

        It leaves room for rounding, which moves each value by less than a step.
        """
        return _FLOAT_MARGIN * (self.sensitivity - math.sqrt(self.length)) / self.clip

    @property
    def honest(self) -> int:
        """The fewest devices whose noise covers a reader, and is hidden from the server."""
        return 1 if self.local else self.min_survivors - self.colluders

    @property
    def guaranteed_variance(self) -> int:
        """The variance, on each integer of the sum, of the noise that the server cannot remove."""
        return self.share_variance * self.honest

    @property
    def noise_multiplier(self) -> float:
        """The guaranteed noise's standard deviation, as a multiple of the sensitivity."""
        return math.sqrt(self.guaranteed_variance) / self.sensitivity

    @property
    def fits_in_words(self) -> bool:
        """Whether the whole cohort's sum overflows a signed word with a chance under 2^-40."""
        noise = skellam_tail(self.share_variance * self.cohort, WRAP_CHANCE / self.length)
        return bool(self.cohort * self.sensitivity + noise < 2 ** (WORD_BITS - 1))

    def could_sum_to(self, total: NDArray[np.int64], devices: int) -> bool:
        """Whether devices that clip and add their noise could give this sum."""
        return bool(np.linalg.norm(total.astype(np.float64)) <= self.largest_norm(devices))

    def largest_norm(self, devices: int) -> float:
        """Return the norm that the sum of so many honest devices stays within.

        The noise's norm passes its mean by 8 standard deviations about once in 10^14.
        """
        noise = math.sqrt(devices * self.share_variance) * (math.sqrt(self.length) + 8)
        return devices * self.sensitivity + noise

    def renyi(self, order: int) -> float:
        """Return a bound on the Rényi divergence that one round causes for one reader."""
        return skellam_renyi(order, self.guaranteed_variance, self.sensitivity, self.length)

    @property
    def exposure_chance(self) -> float:
        """The chance that the server sees more than the sum. With no aggregation, it does."""
        return 1.0

    def cost(self, order: int) -> tuple[float, float]:
        """Return the round's Rényi cost, and the chance that this cost does not bound it."""
        if self.local:
            return self.renyi(order), 0.0
        return self.renyi(order), self.exposure_chance

    def privatise(self, vector: NDArray[np.floating], randomness: Randomness) -> NDArray[np.int64]:
        """Return one device's upload, or one for each row. What is not finite gives zeros."""
        wide = vector.astype(np.float64)
        with np.errstate(all="ignore"):
            norms = np.linalg.norm(wide, axis=-1, keepdims=True)
            factors = clip_factors(norms, self.clip)
            clipped = np.where(factors > 0, wide * factors, 0)
        return self.privatise_sum(clipped, 1, randomness)

    def privatise_sum(
        self, clipped_sum: NDArray[np.floating], devices: int, randomness: Randomness
    ) -> NDArray[np.int64]:
        """Round a sum of clipped vectors, and add the noise shares of that many devices."""
        integers = np.rint(clipped_sum.astype(np.float64) * self.scale).astype(np.int64)
        noise = skellam(self.share_variance * devices, integers.size, randomness)
        return integers + noise.reshape(integers.shape)
