"""The plan of a run in cohorts: their sizes, and the noise and masks that (ε, δ) needs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fednews.shared.aggregation.masked_mechanism import MaskedMechanism
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import skellam_renyi
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.privacy.noise import least_variance
from fednews.shared.privacy.round_plan import RoundPlan


@dataclass(frozen=True)
class Cohort:
    """Readers whose vectors are summed together, and the terms on which they are."""

    members: NDArray[np.int64]  # places on the roster, ascending
    mechanism: MaskedMechanism


@dataclass(frozen=True, kw_only=True)
class Plan(RoundPlan):
    """Who is asked in which cohort, and with how much noise.

    The server, the devices and the reports take every privacy figure of a cohort from here.
    """

    tolerated_dropouts: float
    tolerated_colluders: float
    min_cohort: int
    max_cohort: int
    local: bool  # each device adds all the noise, and trusts no other

    def __post_init__(self) -> None:
        if self.readers_per_round // self.cohorts_per_round < self.min_cohort:
            raise InputError(
                f"too few readers for the plan: {self.readers:,} readers, each in "
                f"{self.max_participations} of {self.rounds} rounds, give cohorts of "
                f"{self.readers_per_round // self.cohorts_per_round:,}, and min_cohort is "
                f"{self.min_cohort:,}"
            )
        self.mechanisms  # noqa: B018 (calibrate now, so that a plan that exists can be run)

    @property
    def cohorts_per_round(self) -> int:
        """How many cohorts those readers are divided into."""
        return max(1, math.ceil(self.readers_per_round / self.max_cohort))

    @cached_property
    def mechanisms(self) -> dict[int, MaskedMechanism]:
        """The mechanism for each size of cohort. Sizes differ by one at most."""
        size, larger = divmod(self.readers_per_round, self.cohorts_per_round)
        return {n: self.calibrate(n) for n in ([size, size + 1] if larger else [size])}

    def renyi_per_round(self, order: int) -> float:
        """Return the cost of the cohort with the least noise."""
        return max(mechanism.renyi(order) for mechanism in self.mechanisms.values())

    @property
    def noise_multiplier(self) -> float:
        """The smallest guaranteed noise of any cohort, over the sensitivity."""
        return min(mechanism.noise_multiplier for mechanism in self.mechanisms.values())

    def describe(self) -> dict[str, Any]:
        """Return the plan's figures for a report. An ε of None means that there is no guarantee."""
        mechanism = self.mechanisms[min(self.mechanisms)]
        variance = mechanism.share_variance * self.readers_per_round
        return super().describe() | {
            "aggregation": "cohort",
            "cohorts_per_round": self.cohorts_per_round,
            "cohort": mechanism.cohort,
            "min_survivors": mechanism.min_survivors,
            "colluders": mechanism.colluders,
            "neighbours": mechanism.neighbours,
            "threshold": mechanism.threshold,
            # The standard deviation on each value of a round's mean, in clips, surplus included.
            "noise_on_mean": math.sqrt(variance) / mechanism.sensitivity / self.readers_per_round,
        }

    def cohorts(self, number: int) -> list[Cohort]:
        """Return a round's cohorts."""
        groups = np.array_split(self.members(number), self.cohorts_per_round)
        return [Cohort(np.sort(group), self.mechanisms[len(group)]) for group in groups]

    def calibrate(self, cohort: int) -> MaskedMechanism:
        """Return the noise and the masks for a cohort of this size."""
        if cohort not in self._calibrated:
            allowed_chance = self._each_round(self.budget.exposure_limit)
            noise = self.calibrate_noise(cohort)
            self._calibrated[cohort] = MaskedMechanism.around(noise, allowed_chance)
        return self._calibrated[cohort]

    @cached_property
    def _calibrated(self) -> dict[int, MaskedMechanism]:
        return {}

    def calibrate_noise(self, cohort: int) -> Mechanism:
        """Use the finest integers that leave room in a word for the cohort's sum and its noise."""
        survivors = cohort - math.floor(self.tolerated_dropouts * cohort)
        colluders = math.floor(self.tolerated_colluders * cohort)
        sensitivity = 2**24
        while sensitivity > 4 * math.sqrt(self.length):
            share = self._share_variance(sensitivity, 1 if self.local else survivors - colluders)
            mechanism = Mechanism(
                length=self.length,
                clip=self.whole_clip,
                sensitivity=sensitivity,
                share_variance=share,
                cohort=cohort,
                min_survivors=survivors,
                colluders=colluders,
                local=self.local,
            )
            if mechanism.fits_in_words:
                return mechanism
            sensitivity //= 2
        raise InputError(
            "the noise that this plan needs does not fit in 32-bit sums: "
            "raise epsilon, or lower max_participations or max_cohort"
        )

    def _share_variance(self, sensitivity: int, honest: int) -> int:
        if self.budget.epsilon == math.inf:
            return 0
        order = self.budget.order
        allowed = self._each_round(self.budget.renyi_limit)
        return least_variance(
            lambda share: skellam_renyi(order, share * honest, sensitivity, self.length) <= allowed
        )
