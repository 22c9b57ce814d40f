"""The settings of training: the models, the method and the privacy plan."""

import math
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fednews.server.config.durations import DAY, Duration, duration
from fednews.shared.catalogue import InputShape
from fednews.shared.configuration.options import Options
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import MAX_COHORT
from fednews.shared.privacy.plan import Plan
from fednews.shared.protocol.trending import CLIP, LENGTH, PAIRWISE_SHARPNESS

Positive = Annotated[float, Field(gt=1e-12, lt=1e12, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
# For the default model. Adam moves each weight by about this much, whatever the gradient's size.
ADAM_STEP = 0.01
# In place of an encoder's name.
OWN_VECTORS = "own-vectors"
NO_CONTENT = "no-content"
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


class Settings(Options):
    method: str = "private"
    model: str = "attentive"
    encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="A Hugging Face text encoder, by name or folder.",
    )
    epsilon: float = Field(2.0, description="A reader's ε for the whole run; inf adds no noise.")
    delta: float = Field(1e-6, description="A reader's δ for the whole run.")
    rounds: int = Field(
        4,
        ge=1,
        le=100_000,
        description="Rounds of training; if unset, max_participations when that is more.",
    )
    max_participations: int | None = Field(
        None, ge=1, description="The most rounds that one reader joins; all of them if unset."
    )
    clip: Positive = Field(0.7, description="The largest L2 norm of a reader's vector.")
    tolerated_dropouts: Fraction = Field(
        0.2, description="The share of a cohort that may drop out."
    )
    tolerated_colluders: Fraction = Field(
        0.1, description="The share of a cohort that may tell the server all it knows."
    )
    min_cohort: int = Field(50, ge=2, description="The smallest cohort.")
    max_cohort: int = Field(
        10_000, ge=2, le=MAX_COHORT, description="The largest cohort. Each adds a full noise."
    )
    trending_share: float = Field(
        0.5, ge=0, le=0.95, description="The share of the budget for trending; 0 turns it off."
    )
    trending_turns: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="A reader's most windows; one a day of horizon if unset.",
    )
    trending_window: Duration = Field("1h", description="How often trends are summed.")
    trending_half_life: Duration = Field("4h", description="How fast they are forgotten.")
    circulation: Duration = Field("48h", description="How long after publication they count.")
    horizon: Duration = Field("1d", description="How long budgets must last, like 90d or 12h.")
    stage_timeout: Positive = Field(
        600.0,
        description="Seconds that real nodes get for each stage, before they have dropped out.",
    )
    join_timeout: Positive = Field(3600.0, description="Seconds to wait for enough nodes.")
    max_history: int = Field(50, ge=1, le=1000, description="The latest clicks that are read.")
    max_impressions: int = Field(
        16, ge=1, le=256, description="The latest impressions that a reader trains on."
    )
    max_candidates: int = Field(
        32, ge=2, le=1000, description="The candidates of an impression that are trained on."
    )
    dim: int = Field(
        384, ge=1, description="The most content values that devices hold for an article."
    )
    vector_step: float = Field(
        0.0, ge=0, le=0.25, description="What held values are rounded to. 0 keeps a whole byte."
    )
    components: int = Field(
        48, ge=0, description="Principal components in the basis, beside the categories."
    )
    topics: int = Field(64, ge=0, le=4096, description="Clusters of articles in the basis.")
    directions: int = Field(
        1, ge=1, description="The values of a news vector that are trained; the first is its bias."
    )
    train_news: bool = Field(True, description="Train the news model, or keep it frozen.")
    encoder_layers: int = Field(0, ge=0, description="Upper layers of the encoder to train.")
    loss: Literal["pairwise", "softmax"] = Field(
        "pairwise", description="Between an impression's clicked and other candidates."
    )
    layer_dropout: Fraction = Field(0.0, description="The rate of the model's dropout layers.")
    optimiser: Literal["momentum", "adam"] = Field("momentum", description="The server's.")
    learning_rate: Positive = Field(
        1.6,
        description="The server's first step. If unset: less for more rounds, 0.01 for Adam.",
    )
    momentum: Fraction = Field(0.5, description="The server's momentum.")
    encoder_learning_rate: Positive = Field(5e-5, description="Adam's step for encoder layers.")
    epochs: int = Field(2, ge=1, description="Passes over the pooled logs, for central.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to compute.")

    @field_validator("encoder")
    @classmethod
    def _absolute(cls, encoder: str) -> str:
        """A run must find its encoder again from any folder."""
        return str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder

    @model_validator(mode="before")
    @classmethod
    def _following_rounds(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Rounds are at least the cap, and more of them take smaller steps. So does Adam."""
        if str(given.get("optimiser")).strip().lower() == "adam":
            given = {"learning_rate": ADAM_STEP} | given
        rounds = str(given.get("rounds", given.get("max_participations")))
        if rounds.isdecimal() and int(rounds) > 4:
            return {"rounds": int(rounds), "learning_rate": max(0.8, 6.4 / int(rounds))} | given
        return given

    @model_validator(mode="before")
    @classmethod
    def _local_without_trending(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Each device's full noise would drown any trend."""
        is_local = str(given.get("method")).strip().lower() == "local"
        return {"trending_share": 0.0} | given if is_local else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        Budget(self.epsilon, self.delta)
        if self.tolerated_dropouts + self.tolerated_colluders >= 1:
            raise ValueError("tolerated_dropouts and tolerated_colluders must add up to under 1")
        if self.min_cohort > self.max_cohort:
            raise ValueError("min_cohort is above max_cohort")
        if (self.max_participations or 0) > self.rounds:
            raise ValueError("max_participations is above rounds")
        if not 1 <= duration(self.trending_window) <= duration(self.circulation):
            raise ValueError("trending_window must be from 1s to the length of circulation")
        if self.encoder_layers and not self.train_news:
            raise ValueError("encoder_layers needs train_news")
        return self

    def unread(self) -> dict[str, str]:
        """Return the options that would change nothing under these settings, each with why."""
        reasons: dict[str, str] = {}
        if not self.trending_share:
            reasons |= dict.fromkeys(TRENDING_OPTIONS, "there is no trending")
        if self.optimiser == "adam":
            reasons["momentum"] = "the optimiser is adam"
        if not self.encoder_layers:
            reasons["encoder_learning_rate"] = "encoder_layers is 0"
        return reasons

    def is_default(self, name: str) -> bool:
        """Whether an option has its usual value, or that of the method's and model's preset."""
        preset = type(self)(method=self.method, model=self.model)
        return getattr(self, name) in (type(self).model_fields[name].default, getattr(preset, name))

    def refuse_unread(self, names: Container[str] | None = None) -> None:
        """Refuse an option that is set and would change nothing; if given, only among `names`."""
        for name, reason in self.unread().items():
            if (names is None or name in names) and not self.is_default(name):
                raise InputError(
                    f"{name} is set to {getattr(self, name)}, but would change nothing: {reason}"
                )

    @property
    def budget(self) -> Budget:
        return Budget(self.epsilon, self.delta)

    @property
    def shape(self) -> InputShape:
        return InputShape(self.max_history, self.max_impressions, self.max_candidates)

    @property
    def cap(self) -> int:
        """The most rounds that one reader joins."""
        return self.max_participations or self.rounds

    @property
    def sharpness(self) -> float:
        """From a score to the log of a click's odds."""
        return PAIRWISE_SHARPNESS if self.loss == "pairwise" else 1.0

    @property
    def trending(self) -> TrendingPace:
        horizon = duration(self.horizon)
        return TrendingPace(
            turns=self.trending_turns or math.ceil(horizon / DAY),
            horizon=horizon,
            window=round(duration(self.trending_window)),
            half_life=duration(self.trending_half_life),
            circulation=duration(self.circulation),
        )

    def plan(self, readers: int, length: int) -> Plan:
        """Return training's plan, for a roster of this size and vectors of this length."""
        return self._plan(
            readers, self.rounds, self.cap, length, self.clip, 1 - self.trending_share
        )

    def trending_plan(self) -> Plan:
        """Return the plan for the reserved share. Its cohorts are whoever is online."""
        turns, share = self.trending.turns, self.trending_share
        return self._plan(self.min_cohort, turns, turns, LENGTH, CLIP, share)

    def _plan(
        self, readers: int, rounds: int, cap: int, length: int, clip: float, share: float
    ) -> Plan:
        return Plan(
            budget=self.budget,
            readers=readers,
            rounds=rounds,
            max_participations=cap,
            length=length,
            clip=clip,
            tolerated_dropouts=self.tolerated_dropouts,
            tolerated_colluders=self.tolerated_colluders,
            min_cohort=self.min_cohort,
            max_cohort=self.max_cohort,
            local=self.method == "local",
            share=share,
        )

    def describe_trending(self) -> dict[str, float | None]:
        if not self.trending_share:
            return {"trending_share": 0.0}
        return {
            "trending_share": self.trending_share,
            "trending_turns": self.trending.turns,
            "trending_noise_multiplier": self.trending_plan().noise_multiplier,
        }
