"""The options of the privacy guarantee, and of the trending that shares its budget."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from fednews.server.config.bounds import Fraction, Positive
from fednews.server.config.durations import DAY, Duration, duration
from fednews.shared.configuration.options import Options
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import MAX_COHORT
from fednews.shared.protocol.pacing import UPLOAD_SECONDS, Pace

TRENDING_OPTIONS = ("trending_turns", "trending_window", "trending_half_life", "circulation")
COHORT_OPTIONS = ("min_cohort", "max_cohort")
TOLERANCE_OPTIONS = ("tolerated_dropouts", "tolerated_colluders")
# The turns of trending that a device may save up for its uploads.
SAVED_TURNS = 3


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

    @property
    def turn_seconds(self) -> float:
        """The time in which a device gets one turn."""
        return self.horizon / self.turns

    @property
    def of_uploads(self) -> Pace:
        """The pace at which a device's uploads may spend its turns."""
        return Pace(self.turn_seconds, max_turns=min(self.turns, SAVED_TURNS))

    @property
    def max_uploads(self) -> int:
        """How many uploads a window takes from one device: the timer's, and a few to spare."""
        return math.ceil(self.window / UPLOAD_SECONDS) + 4

    @property
    def gather_seconds(self) -> float:
        """How long a device waits for a full cohort, before a smaller one will do.

        It is long, because each cohort adds a full noise, and trends wait for the window's end.
        """
        return self.window / 4

    def start_of(self, moment: float) -> int:
        """Return the start of the window in which this moment falls."""
        return int(moment // self.window * self.window)

    def fresh_until(self, start: int) -> int:
        """Return when a window's trends start to fade, which is when the next one's are due."""
        return start + 2 * self.window

    def published_since(self, start: int) -> float:
        """Return when the oldest article was published that can trend in this window."""
        return start + self.window - self.circulation


class PrivacyOptions(Options):
    """Each reader's budget, what it is spent on, and whom the guarantee must allow for."""

    owner = "Privacy"

    epsilon: float = Field(2.0, description="A reader's ε for the whole run. inf adds no noise.")
    delta: float = Field(1e-6, description="A reader's δ for the whole run.")
    aggregation: Literal["cohort", "helper"] = Field(
        "cohort",
        description="How vectors are summed: by devices that are online together, or as one-shot "
        "uploads to two aggregators.",
    )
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
    window_uploads: int = Field(
        200_000,
        ge=1,
        le=10_000_000,
        description="The number of uploads on which a trending window closes before its time.",
    )
    horizon: Duration = Field("30d", description="How long budgets must last, like 90d or 12h.")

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
    def uses_helper(self) -> bool:
        """Whether devices send one-shot uploads, and do not meet in cohorts."""
        return self.aggregation == "helper"

    def window_room(self, population: int) -> int:
        """Return how many devices a window's cohorts take: twice its even share of all turns."""
        pace = self.trending
        usual = population * pace.turns * pace.window / pace.horizon
        return max(self.max_cohort, 2 * math.ceil(usual))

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
