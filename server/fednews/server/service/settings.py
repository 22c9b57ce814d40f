"""The settings of a server: those of training, and how it is spread over time."""

import math
from typing import Literal

from pydantic import Field

from fednews.server.config.durations import Duration, duration
from fednews.server.config.settings import Settings
from fednews.shared.gateway.bundle import MAX_DIM
from fednews.shared.gateway.calls import MAX_STAGE_SECONDS, MAX_WAIT_SECONDS

# Simulations have these too, and a server has no use for them.
UNUSED = ("epochs", "join_timeout", "loss", "layer_dropout")
# These are in the weights or the graphs, and so are fixed once there is a model.
MODEL_OPTIONS = (
    *("model", "dim", "vector_step", "components", "topics", "directions", "train_news"),
    *("encoder_layers", "max_history", "max_impressions", "max_candidates", "clip", "optimiser"),
)
# These make the promise to readers, and so are fixed once a device has been invited.
PROMISE_OPTIONS = (
    *("method", "epsilon", "delta", "rounds", "max_participations"),
    *("trending_share", "trending_turns"),
)


class ServiceSettings(Settings):
    method: Literal["private", "local"] = Field(
        "private", description="Who adds the noise: the cohort, or each device alone."
    )
    model: Literal["attentive"] = Field("attentive", description="The one that the SDK runs.")
    loss: Literal["pairwise"] = "pairwise"
    layer_dropout: float = Field(0.0, ge=0, le=0)
    dim: int = Field(384, ge=1, le=MAX_DIM, description=Settings.model_fields["dim"].description)
    vector_step: float = Field(
        0.02, ge=0, le=0.25, description="What held values are rounded to. Larger is fewer bytes."
    )
    stage_timeout: float = Field(
        30.0, gt=0, le=MAX_STAGE_SECONDS, description="Seconds that a device gets for each stage."
    )
    population: int = Field(
        10_000, ge=2, le=10**10, description="The devices that are expected to take part."
    )
    horizon: Duration = Field("30d", description="How long budgets must last, like 90d or 12h.")
    repeat: bool = Field(
        False, description="Start the plan again after each horizon, for budgets that renew."
    )
    gather_seconds: float = Field(
        60.0, gt=0, le=MAX_WAIT_SECONDS, description="The longest wait for a larger cohort."
    )
    epoch_rounds: int = Field(
        8, ge=1, description="With encoder_layers, the rounds after which devices get new vectors."
    )
    recall: bool = Field(
        False, description="Answer noised queries, for devices that do not hold the catalogue."
    )
    calls_per_second: int = Field(
        1000, ge=1, description="The calls and files that one address may ask for."
    )
    min_articles: int = Field(
        100, ge=1, description="The articles that the catalogue needs before training begins."
    )

    def unread(self) -> dict[str, str]:
        reasons = super().unread() | dict.fromkeys(UNUSED, "only simulations read it")
        if not self.encoder_layers:
            reasons["epoch_rounds"] = "encoder_layers is 0"
        return reasons

    @property
    def interval(self) -> float:
        """Seconds from one round's first cohort to the opening of the next round."""
        return duration(self.horizon) / self.rounds

    @property
    def quota(self) -> int:
        """The invitations of one round."""
        return self.population * self.cap // self.rounds

    def turns_by(self, number: int) -> int:
        """Return the turns that a device may have had by this round. None runs out early."""
        return math.ceil(self.cap * (number % self.rounds + 1) / self.rounds)
