"""The configuration of a simulation."""

import math
from dataclasses import replace
from typing import Any, Literal

import tomli_w
from pydantic import Field, model_validator

from fednews.client.policy import Policy
from fednews.server.config.presets import DEFAULT_MODELS
from fednews.server.config.settings import NO_CONTENT, OWN_VECTORS
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import MAX_DELTA
from fednews.shared.privacy.plan import Plan
from fednews.simulations.data.options import DataOptions
from fednews.simulations.methods.settings import PRIVATE_METHODS, MethodSettings

GROUP_READERS, MAX_GROUPS = 3000, 32
READERS_AT_A_TIME = 100_000


class Config(DataOptions, MethodSettings):
    """The settings of training, and those that only a simulation has."""

    precision: Literal["auto", "fp32", "bf16"] = Field(
        "auto", description="Of matrix products; auto takes bf16 where the hardware has it."
    )
    dropout_rate: float = Field(
        0.0, ge=0, le=1, description="The chance that a simulated device drops out of a round."
    )
    masks: bool = Field(
        False, description="Run secure aggregation in a simulation too. Real nodes always do."
    )
    grow: bool = Field(
        True, description="Fit the number of steps to the log; off if rounds or epochs is given."
    )

    @model_validator(mode="before")
    @classmethod
    def _rounds_as_given(cls, given: dict[str, Any]) -> dict[str, Any]:
        steps = {"rounds", "max_participations"}
        if str(given.get("method")).strip().lower() == "central":
            steps = {"epochs"}
        return {"grow": False} | given if given.keys() & steps else given

    def unread(self) -> dict[str, str]:
        reasons = super().unread()
        tolerances = ("tolerated_dropouts", "tolerated_colluders")
        if self.method == "central" and not self.trending_share:
            of_cohorts = (*tolerances, "min_cohort", "max_cohort", "dropout_rate", "masks")
            reasons |= dict.fromkeys(of_cohorts, "central has no cohorts without trending")
        if self.method == "efficient-fedrec" and not self.masks:
            reasons |= dict.fromkeys(tolerances, "efficient-fedrec reads it only with masks")
        return reasons

    def for_catalogue(self, articles: Articles) -> "Config":
        """Return the settings for what these articles have: titles, own vectors or neither."""
        has_titles = any(articles.titles)
        if articles.vectors is not None:
            wants_text = not (self.is_default("encoder") and self.model in DEFAULT_MODELS)
            if self.vectors or not (has_titles and (wants_text or self.encoder_layers)):
                return self.model_copy(update={"encoder": OWN_VECTORS})
        elif not has_titles or self.encoder == NO_CONTENT:
            model = "timely" if self.model == "attentive" else self.model
            return self.model_copy(update={"encoder": NO_CONTENT, "model": model})
        return self

    def sized_for(self, readers: int) -> "Config":
        """Return the settings for this roster. No reader joins more rounds than before.

        Past a few thousand readers, what limits a run is its number of steps, and not its noise.
        """
        groups = min(MAX_GROUPS, readers // max(GROUP_READERS, self.min_cohort))
        is_default = self.method == "private" and self.model in DEFAULT_MODELS
        if not (self.grow and is_default and groups > 1) or self.max_participations:
            return self
        rounds = {"rounds": groups * self.rounds, "max_participations": self.rounds}
        return self.model_copy(update=rounds)

    def plan(self, readers: int, length: int) -> Plan:
        return replace(super().plan(readers, length), groups=self.groups(readers))

    def groups(self, readers: int) -> tuple[int, ...]:
        """Return each round's group, if the same readers meet again.

        A few groups at a time take all their rounds, so that their similarities can be kept.
        """
        count, rest = divmod(self.rounds, self.cap)
        if rest or not (count == 1 or self.grow):
            return ()
        size = max(1, READERS_AT_A_TIME * count // readers)
        blocks = (range(first, min(first + size, count)) for first in range(0, count, size))
        return tuple(group for block in blocks for _ in range(self.cap) for group in block)

    @property
    def policy(self) -> Policy:
        """What simulated devices allow: just what the plan asks."""
        if self.method not in PRIVATE_METHODS:  # they mask, but add no noise
            return Policy(math.inf, self.delta, 2, self.tolerated_colluders)
        return Policy(self.epsilon, self.delta, self.min_cohort, self.tolerated_colluders)

    def for_replay(self) -> "Config":
        """Return the settings that trending runs under. `central`'s has no noise."""
        # No device takes a δ as large as a run of release 0.3.0 may have.
        changes: dict[str, Any] = {"delta": min(self.delta, MAX_DELTA)}
        if self.method not in PRIVATE_METHODS:
            changes |= {"method": "private", "epsilon": math.inf}
        return self.model_copy(update=changes)

    def deployed(self) -> "Config":
        """Return the settings for real SuperNodes, which hold a fixed log and so no trends."""
        if self.method not in PRIVATE_METHODS:
            raise InputError(f"real SuperNodes accept only private and local, not {self.method}")
        for name in ("seed", "dropout_rate", "holdout", "split_at"):
            if getattr(self, name) != Config.model_fields[name].default:
                raise InputError(f"{name} is for simulations, and these SuperNodes are real")
        return self.model_copy(update={"trending_share": 0.0})

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))
