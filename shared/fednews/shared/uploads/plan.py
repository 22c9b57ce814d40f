"""The plan of a run by uploads: the noise that (ε, δ) needs from each aggregator."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import skellam_renyi
from fednews.shared.privacy.noise import least_variance
from fednews.shared.privacy.round_plan import RoundPlan
from fednews.shared.uploads.mechanism import MAX_VARIANCE, UploadMechanism, squared_bound_for
from fednews.shared.uploads.task import MAX_BITS

AGGREGATORS = 2
# Each is the most that its number of bits allows. Rounding adds 3% to a gradient's square.
TRAINING_LEVELS = 15
TRENDING_LEVELS = 7


@dataclass(frozen=True, kw_only=True)
class TaskPlan(RoundPlan):
    """Who is asked for which task, and with how much noise.

    `max_participations` counts uploads of the full norm. Shorter ones cost less.
    """

    levels: int

    def __post_init__(self) -> None:
        if not self.readers_per_round:
            raise InputError(
                f"too few readers for the plan: {self.readers:,} readers, each in "
                f"{self.max_participations} of {self.rounds} rounds, leave a round with none"
            )
        most = MAX_BITS // (self.levels - 1).bit_length()
        if self.length > most:
            raise InputError(
                f"an upload holds at most {most:,} values, and this model's has {self.length:,}; "
                "use a smaller model, or the aggregation cohort"
            )
        self.mechanism  # noqa: B018 (calibrate now, so that a plan that exists can be run)

    @cached_property
    def mechanism(self) -> UploadMechanism:
        """The rounding and the noise of every task, however many devices take part in it."""
        squared_bound = squared_bound_for(self.length, self.levels)
        allowed = self._each_round(self.budget.renyi_limit)
        order = self.budget.order
        variance = least_variance(
            lambda variance: self._cost(order, variance, squared_bound) <= allowed
        )
        if variance > MAX_VARIANCE:
            raise InputError(
                "this plan needs more noise than aggregators add: raise epsilon, or lower "
                "max_participations and trending_turns"
            )
        return UploadMechanism(
            length=self.length,
            levels=self.levels,
            clip=self.whole_clip,
            squared_bound=squared_bound,
            variance=variance,
        )

    @property
    def noise_multiplier(self) -> float:
        """One aggregator's noise, over the bound on an upload's norm."""
        return self.mechanism.noise_multiplier

    def renyi_per_round(self, order: int) -> float:
        """Return the cost of one upload of the full norm."""
        return self._cost(order, self.mechanism.variance, self.mechanism.squared_bound)

    def describe(self) -> dict[str, Any]:
        """Return the plan's figures for a report. An ε of None means that there is no guarantee."""
        mechanism = self.mechanism
        on_sum = math.sqrt(AGGREGATORS * mechanism.variance) / mechanism.scale / self.clip
        return super().describe() | {
            "aggregation": "helper",
            "uploads_per_round": self.readers_per_round,
            "levels": self.levels,
            # The standard deviation on each value of a round's mean, in clips, of both noises.
            "noise_on_mean": on_sum / self.readers_per_round,
        }

    def _cost(self, order: int, variance: int, squared_bound: int) -> float:
        return skellam_renyi(order, variance, math.sqrt(squared_bound), self.length)
