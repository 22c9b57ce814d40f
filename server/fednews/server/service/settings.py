"""The settings of a server: those of training, and how it is spread over time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fednews.server.config.durations import duration
from fednews.server.config.settings import NO_COHORTS, Settings
from fednews.server.service.access_options import AccessOptions
from fednews.server.service.catalogue_options import CatalogueOptions
from fednews.shared.configuration.options import read_toml
from fednews.shared.gateway.bundle import MAX_DIM
from fednews.shared.gateway.calls import MAX_STAGE_SECONDS, MAX_WAIT_SECONDS, safe_url
from fednews.shared.protocol.pacing import Pace

# Simulations have these too, and a server has no use for them.
UNUSED = ("epochs", "join_timeout", "loss", "layer_dropout")
# These are in the weights or the graphs, and so are fixed once there is a model.
MODEL_OPTIONS = (
    *("dim", "vector_step", "components", "topics", "directions", "train_news"),
    *("encoder_layers", "max_history", "max_impressions", "max_candidates", "clip", "optimiser"),
)


class ServiceSettings(AccessOptions, CatalogueOptions, Settings):
    """The options of `fednews serve`."""

    owner = "Server"

    method: Literal["private", "local"] = Field(
        "private", description="Who adds the noise: the cohort, or each device alone."
    )
    model: Literal["timely", "attentive"] = Field(
        "timely", description="The model: timely favours new articles, and attentive ignores age."
    )
    loss: Literal["pairwise"] = "pairwise"
    layer_dropout: float = Field(0.0, ge=0, le=0)
    dim: int = Field(384, ge=1, le=MAX_DIM, description=Settings.model_fields["dim"].description)
    vector_step: float = Field(
        0.02,
        ge=0,
        le=0.25,
        description="The step to which articles' vectors are rounded. A larger one saves bytes.",
    )
    stage_timeout: float = Field(
        30.0,
        gt=0,
        le=MAX_STAGE_SECONDS,
        description="The seconds that a device gets for each stage of secure aggregation.",
    )
    population: int = Field(
        10_000, ge=2, le=10**10, description="The number of devices that are expected to take part."
    )
    helper: str | None = Field(
        None, description="The URL of a helper. With one, devices send one-shot uploads."
    )
    repeat: bool = Field(
        False, description="Whether apps' budgets renew in each horizon, so that none runs out."
    )
    gather_seconds: float = Field(
        60.0,
        gt=0,
        le=MAX_WAIT_SECONDS,
        description="The longest time that a device is kept waiting for a larger cohort.",
    )
    epoch_rounds: int = Field(
        8,
        ge=1,
        description="With encoder_layers, how many rounds pass until devices get new vectors.",
    )
    keep_versions: int = Field(
        20, ge=0, description="How many of the model's latest versions to keep. 0 keeps them all."
    )
    recall: bool = Field(
        False, description="Answer noised queries, for devices that do not hold the catalogue."
    )
    min_articles: int = Field(
        100, ge=1, description="How many articles the catalogue needs before training begins."
    )

    # The `central` method's. Servers of release 0.3.0 stored it with their settings.
    epochs: int = Field(2, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _local_without_trending(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Each device's full noise would drown any trend."""
        if str(given.get("method")).strip().lower() == "local":
            return {"trending_share": 0.0} | given
        return given

    @field_validator("helper")
    @classmethod
    def _safe(cls, url: str | None) -> str | None:
        return None if url is None else safe_url("helper", url)

    @model_validator(mode="after")
    def _helper_if_needed(self) -> Self:
        if self.uses_helper and not self.helper:
            raise ValueError("the aggregation helper needs the helper's URL, as the option helper")
        return self

    @classmethod
    def over(
        cls, base: dict[str, Any], file: Path | str | None, options: Mapping[str, Any]
    ) -> Self:
        """Return `base` with the options given now. To name a helper is to aggregate with it."""
        if options.get("helper") or (file and read_toml(Path(file)).get("helper")):
            base = base | {"aggregation": "helper"}
        return super().over(base, file, options)

    @property
    def has_local_noise(self) -> bool:
        """Whether each device adds all the noise, and not only its cohort's share."""
        return self.method == "local"

    def unread(self) -> dict[str, str]:
        """Return the options that would change nothing on this server, each with why."""
        reasons = super().unread() | dict.fromkeys(UNUSED, "only simulations read it")
        if not self.encoder_layers:
            reasons["epoch_rounds"] = "encoder_layers is 0"
        if self.uses_helper:
            reasons["gather_seconds"] = NO_COHORTS
        else:
            reasons["helper"] = "the aggregation is cohort"
        return reasons

    @property
    def interval(self) -> float:
        """Seconds from one round's first cohort to the opening of the next round."""
        return duration(self.horizon) / self.rounds

    @property
    def quota(self) -> int:
        """The number of invitations in one round."""
        return self.population * self.cap // self.rounds

    @property
    def training_pace(self) -> Pace:
        """The pace of a device's rounds. It may be early by one round, as it comes at any time."""
        turn_seconds = duration(self.horizon) / self.cap
        return Pace(turn_seconds, max_turns=1 + self.interval / turn_seconds)

    def may_become(self, name: str, new: "ServiceSettings") -> bool:
        """Return whether an option of a server that has a model may take its value in `new`."""
        return name not in MODEL_OPTIONS or getattr(new, name) == getattr(self, name)
