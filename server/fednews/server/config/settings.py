"""The options that simulations and real servers share, and the plans that follow from them."""

from collections.abc import Container
from functools import partial
from typing import Self

from pydantic import model_validator

from fednews.server.config.hardware import HardwareOptions
from fednews.server.config.model import ModelOptions
from fednews.server.config.privacy import TRENDING_OPTIONS, PrivacyOptions
from fednews.server.config.training import TrainingOptions
from fednews.shared.errors import InputError
from fednews.shared.privacy.plan import Plan
from fednews.shared.protocol import trending


class Settings(HardwareOptions, PrivacyOptions, TrainingOptions, ModelOptions):
    """All the options of training, with the checks that span their owners."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.max_participations or 0) > self.rounds:
            raise ValueError("max_participations is above rounds")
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
        preset = type(self)(**self.model_dump(include={"method", "model", "method_options"}))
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
        """Return training's plan, for a roster of this size and vectors of this length."""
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
        return {
            "trending_share": self.trending_share,
            "trending_turns": self.trending.turns,
            "trending_noise_multiplier": self.trending_plan().noise_multiplier,
        }
