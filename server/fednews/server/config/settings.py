"""The options that simulations and real servers share, and the plans that follow from them."""

from collections.abc import Container
from functools import partial
from typing import Self

from pydantic import model_validator

from fednews.server.config.hardware import HardwareOptions
from fednews.server.config.model import ModelOptions
from fednews.server.config.privacy import (
    COHORT_OPTIONS,
    TOLERANCE_OPTIONS,
    TRENDING_OPTIONS,
    PrivacyOptions,
)
from fednews.server.config.training import TrainingOptions
from fednews.shared.errors import InputError
from fednews.shared.privacy.plan import Plan
from fednews.shared.protocol import trending
from fednews.shared.protocol.rounds import COUNTER_SHARE
from fednews.shared.uploads import trend_codes
from fednews.shared.uploads.plan import TRAINING_LEVELS, TRENDING_LEVELS, TaskPlan

DURING_A_RUN = {"during a run": True}  # pydantic's context, for options that no user made
NO_COHORTS = "the aggregation is helper, which has no cohorts"
NO_UPLOADS = "the aggregation is cohort, which has no one-shot uploads"


class Settings(HardwareOptions, PrivacyOptions, TrainingOptions, ModelOptions):
    """All the options of training, with the checks that span their owners."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.max_participations or 0) > self.rounds:
            raise ValueError("max_participations is above rounds")
        if self.encoder_layers and not self.train_news:
            raise ValueError("encoder_layers needs train_news")
        if self.uses_helper and self.has_local_noise:
            raise ValueError("under local each device adds the noise, so it takes no helper")
        return self

    def unread(self) -> dict[str, str]:
        """Return the options that would change nothing under these settings, each with why."""
        reasons: dict[str, str] = {}
        if self.uses_helper:
            of_cohorts = (*COHORT_OPTIONS, *TOLERANCE_OPTIONS, "stage_timeout")
            reasons |= dict.fromkeys(of_cohorts, NO_COHORTS)
        else:
            reasons["window_uploads"] = NO_UPLOADS
        if not self.trending_share:
            reasons |= dict.fromkeys((*TRENDING_OPTIONS, "window_uploads"), "there is no trending")
        if self.optimiser == "adam":
            reasons["momentum"] = "the optimiser is adam"
        if not self.encoder_layers:
            reasons["encoder_learning_rate"] = "encoder_layers is 0"
        return reasons

    def is_default(self, name: str) -> bool:
        """Whether an option has its usual value, or that of the method's and model's preset."""
        choosing = {"method", "model", "method_options", "residual"} - {name}
        preset = self.model_validate(self.model_dump(include=choosing), context=DURING_A_RUN)
        return getattr(self, name) in (type(self).model_fields[name].default, getattr(preset, name))

    def refuse_unread(self, names: Container[str] | None = None) -> None:
        """Refuse an option that is set and would change nothing; if given, only among `names`."""
        for name, reason in self.unread().items():
            if (names is None or name in names) and not self.is_default(name):
                raise InputError(
                    f"{name} is set to {getattr(self, name)}, but would change nothing: {reason}"
                )

    @property
    def cap(self) -> int:
        """The most rounds that one reader joins."""
        return self.max_participations or self.rounds

    @property
    def has_local_noise(self) -> bool:
        """Whether each device adds all the noise, and not only its cohort's share."""
        return False

    def plan(self, readers: int, length: int, counter_share: float = 0.0) -> Plan:
        """Return training's plan in cohorts, for this many readers and vectors of this length."""
        return self._plan_for_cohorts(
            readers=readers,
            rounds=self.rounds,
            max_participations=self.cap,
            length=length,
            clip=self.clip,
            share=1 - self.trending_share,
            counter_share=counter_share,
        )

    def trending_plan(self) -> Plan:
        """Return the plan for the reserved share. Its cohorts are whoever is online."""
        return self._plan_for_cohorts(
            readers=self.min_cohort,
            rounds=self.trending.turns,
            max_participations=self.trending.turns,
            length=trending.LENGTH,
            clip=trending.CLIP,
            share=self.trending_share,
        )

    def task_plan(self, readers: int, length: int) -> TaskPlan:
        """Return training's plan by uploads. Their `length` includes the counters."""
        return TaskPlan(
            budget=self.budget,
            readers=readers,
            rounds=self.rounds,
            max_participations=self.cap,
            length=length,
            levels=TRAINING_LEVELS,
            clip=self.clip,
            share=1 - self.trending_share,
            counter_share=COUNTER_SHARE,
        )

    def trending_task_plan(self) -> TaskPlan:
        """Return the plan for the reserved share, by uploads from whoever is online."""
        return TaskPlan(
            budget=self.budget,
            readers=1,
            rounds=self.trending.turns,
            max_participations=self.trending.turns,
            length=trend_codes.LENGTH,
            levels=TRENDING_LEVELS,
            clip=trending.CLIP,
            share=self.trending_share,
        )

    @property
    def _plan_for_cohorts(self) -> partial[Plan]:
        """What training and trending share: the budget, and the terms of a cohort."""
        return partial(
            Plan,
            budget=self.budget,
            tolerated_dropouts=self.tolerated_dropouts,
            tolerated_colluders=self.tolerated_colluders,
            min_cohort=self.min_cohort,
            max_cohort=self.max_cohort,
            local=self.has_local_noise,
        )

    def describe_trending(self) -> dict[str, float | None]:
        """Return what a report says of trending's share of the budget."""
        if not self.trending_share:
            return {"trending_share": 0.0}
        plan = self.trending_task_plan() if self.uses_helper else self.trending_plan()
        return {
            "trending_share": self.trending_share,
            "trending_turns": self.trending.turns,
            "trending_noise_multiplier": plan.noise_multiplier,
        }
