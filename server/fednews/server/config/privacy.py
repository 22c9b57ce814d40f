"""The options of the privacy guarantee, and of the trending that shares its budget."""

import math
from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from fednews.server.config.bounds import Fraction, Positive
from fednews.server.config.durations import DAY, Duration, duration
from fednews.shared.configuration.options import Options
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import MAX_COHORT

TRENDING_OPTIONS = ("trending_turns", "trending_window", "trending_half_life", "circulation")


@dataclass(frozen=True)
class TrendingPace:
    """Trending's settings, with times in seconds."""

    turns: int
    horizon: float
    window: int
    half_life: float
    circulation: float

    @property
    def recent(self) -> float:
        """The age of the oldest impression that a device counts."""
        return max(self.window, 3 * self.half_life)

    @property
    def memory(self) -> float:
        """The age of the oldest sum that the server counts."""
        return 6 * self.half_life


class PrivacyOptions(Options):
    """Each reader's budget, what it is spent on, and whom the guarantee must allow for."""

    owner = "Privacy"

    epsilon: float = Field(2.0, description="A reader's ε for the whole run. inf adds no noise.")
    delta: float = Field(1e-6, description="A reader's δ for the whole run.")
    max_participations: int | None = Field(
        None, ge=1, description="The most rounds that one reader joins. If unset, all of them."
    )
    clip: Positive = Field(0.7, description="The largest L2 norm of what one reader sends.")
    tolerated_dropouts: Fraction = Field(
        0.2, description="The share of a cohort that may drop out without losing its round."
    )
    tolerated_colluders: Fraction = Field(
        0.1, description="The share of a cohort that may tell the server all that it knows."
    )
    min_cohort: int = Field(
        50, ge=2, description="The fewest devices whose vectors are summed together."
    )
    max_cohort: int = Field(
        10_000,
        ge=2,
        le=MAX_COHORT,
        description="The most devices that are summed together. Each cohort adds its own noise.",
    )
    trending_share: float = Field(
        0.5,
        ge=0,
        le=0.95,
        description="The share of the budget that is kept for trending. 0 turns trending off.",
    )
    trending_turns: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="The most trending windows that one reader may contribute to. If unset, one "
        "for each day of the horizon.",
    )
    trending_window: Duration = Field("1h", description="How often trends are summed.")
    trending_half_life: Duration = Field(
        "4h", description="The time in which a trend loses half of its weight."
    )
    circulation: Duration = Field(
        "48h", description="How long after its publication an article can trend."
    )
    horizon: Duration = Field("1d", description="How long budgets must last, like 90d or 12h.")

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        Budget(self.epsilon, self.delta)
        if self.tolerated_dropouts + self.tolerated_colluders >= 1:
            raise ValueError("tolerated_dropouts and tolerated_colluders must add up to under 1")
        if self.min_cohort > self.max_cohort:
            raise ValueError("min_cohort is above max_cohort")
        if not 1 <= duration(self.trending_window) <= duration(self.circulation):
            raise ValueError("trending_window must be from 1s to the length of circulation")
        return self

    @property
    def budget(self) -> Budget:
        """Each reader's (ε, δ)."""
        return Budget(self.epsilon, self.delta)

    @property
    def trending(self) -> TrendingPace:
        """Trending's options, with their defaults filled in and their times in seconds."""
        horizon = duration(self.horizon)
        return TrendingPace(
            turns=self.trending_turns or math.ceil(horizon / DAY),
            horizon=horizon,
            window=round(duration(self.trending_window)),
            half_life=duration(self.trending_half_life),
            circulation=duration(self.circulation),
        )
