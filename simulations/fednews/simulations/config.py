"""The options of a simulation."""

import math
from typing import Any, Literal

import tomli_w
from pydantic import Field

from fednews.server.config.model import NO_CONTENT, OWN_VECTORS
from fednews.server.config.presets import AGELESS_MODEL, DEFAULT_MODEL, DEFAULT_MODELS
from fednews.server.config.settings import NO_COHORTS, NO_UPLOADS
from fednews.shared.catalogue import Articles
from fednews.shared.configuration.options import Options
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import MAX_DELTA
from fednews.simulations.data.options import DataOptions
from fednews.simulations.methods.choice import MethodSettings
from fednews.simulations.methods.private import Private

_OF_TRAINING = ("stragglers", "attendance", "cohorts_by")  # conditions that trending does not have


class SimulationOptions(Options):
    """How devices are simulated."""

    owner = "Simulation"

    seed: int | None = Field(
        None,
        ge=0,
        lt=2**63,
        description="A seed that makes the run repeat. Whoever knows it can remove the noise.",
    )
    dropout_rate: float = Field(
        0.0, ge=0, le=1, description="The chance that a simulated device drops out of a round."
    )
    dropout_by: Literal["chance", "activity"] = Field(
        "chance",
        description="Whether every device has that chance, or light readers have more of it.",
    )
    stragglers: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="The share of devices that are too slow to finish a round of training.",
    )
    attendance: Literal["always", "log"] = Field(
        "always",
        description="Who is online in a round of training: everyone, or only those with an "
        "impression in that round's part of the log's time.",
    )
    cohorts_by: Literal["chance", "taste", "activity"] = Field(
        "chance",
        description="What the readers of one round have in common, for rounds that are not IID.",
    )
    attackers: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="The share of devices that send the worst that the aggregation admits.",
    )
    masks: bool = Field(
        False, description="Whether simulated cohorts run secure aggregation. Real nodes always do."
    )
    proofs: bool = Field(
        False, description="Whether simulated uploads are really shared, sealed and verified."
    )
    availability: Literal["always", "visits"] = Field(
        "always",
        description="When devices are online in replay: always, as a background app is, or only "
        "during the log's visits.",
    )
    linger: float = Field(
        30.0,
        ge=0,
        le=86_400,
        description="The seconds for which a visit goes on after its last click.",
    )
    eval_every: int | None = Field(
        None,
        ge=1,
        description="Score the model after every so many rounds, and write history.csv.",
    )
    grow: bool = Field(
        True,
        description="Whether the number of steps is fitted to the log. It is off if rounds or "
        "epochs is given.",
    )


class PrecisionOptions(Options):
    """The precision of a simulation's arithmetic. A server always uses fp32."""

    owner = "Hardware"

    precision: Literal["auto", "fp32", "bf16"] = Field(
        "auto",
        description="The precision of matrix products. auto takes bf16 where the hardware has it.",
    )


class Config(SimulationOptions, PrecisionOptions, MethodSettings, DataOptions):
    """All the options of a simulation. docs/configuration.md lists them.

    `method`, `model` and `format` each take a name, `file.py:NAME`, or the object itself.
    """

    def unread(self) -> dict[str, str]:
        """Return the options that would change nothing under these settings, each with why."""
        reasons = {"masks": NO_COHORTS} if self.uses_helper else {"proofs": NO_UPLOADS}
        if self.availability == "always":
            reasons["linger"] = "availability is always"
        if not self.trending_share:
            reasons |= dict.fromkeys(["availability", "linger"], "there is no trending")
        if not self.dropout_rate:
            reasons["dropout_by"] = "dropout_rate is 0"
        if not self.method_class.supports.clients:
            no_clients = f"{self.method_class.name} trains on no clients"
            reasons |= dict.fromkeys([*_OF_TRAINING, "strategy"], no_clients)
        return reasons | self.method_class.unread(self) | super().unread()

    @property
    def chooses_readers(self) -> bool:
        """Whether the log decides which readers meet in a round."""
        return self.attendance != "always" or self.cohorts_by != "chance"

    def for_catalogue(self, articles: Articles) -> "Config":
        """Return the options for what these articles have: titles, own vectors or neither."""
        has_titles = any(articles.titles)
        if articles.vectors is not None:
            is_default = self.is_default("encoder") and self.model in DEFAULT_MODELS
            wants_titles = has_titles and (self.encoder_layers > 0 or not is_default)
            if self.vectors or not wants_titles:
                return self.model_copy(update={"encoder": OWN_VECTORS})
        elif not has_titles or self.encoder == NO_CONTENT:
            return self.model_copy(update={"encoder": NO_CONTENT})
        return self

    def ageless_by_default(self) -> "Config":
        """Return the options with the default model's ageless twin, unless a model was named."""
        if self.model == DEFAULT_MODEL and "model" not in self.model_fields_set:
            return self.model_copy(update={"model": AGELESS_MODEL})
        return self

    def for_replay(self) -> "Config":
        """Return the options that trending runs under. Without budgets, it has no noise."""
        # No device takes a δ as large as a run of release 0.3.0 may have.
        changes: dict[str, Any] = {"delta": min(self.delta, MAX_DELTA), "stragglers": 0.0}
        if not self.method_class.supports.device_budgets:
            changes |= {"method": Private.name, "method_options": "", "epsilon": math.inf}
        return self.model_copy(update=changes)

    def deployed(self) -> "Config":
        """Return the options for real SuperNodes, which have no trends or publication times."""
        method = self.method_class
        if not method.supports.device_budgets:
            raise InputError(f"real SuperNodes accept only private and local, not {method.name}")
        if self.uses_helper:
            raise InputError("real SuperNodes aggregate in cohorts, and take no helper")
        for name in ("seed", "dropout_rate", "attackers", "holdout", "split_at", *_OF_TRAINING):
            if getattr(self, name) != Config.model_fields[name].default:
                raise InputError(f"{name} is for simulations, and these SuperNodes are real")
        return self.ageless_by_default().model_copy(update={"trending_share": 0.0})

    def to_toml(self) -> str:
        """Return every option that has a value, as a file that `resolve` reads back."""
        return tomli_w.dumps(self.model_dump(exclude_none=True))
