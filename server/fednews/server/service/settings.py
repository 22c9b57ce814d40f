"""The settings of a server: those of training, and how it is spread over time."""

import math
import re
from typing import Literal

from pydantic import Field, field_validator

from fednews.server.settings import Settings
from fednews.shared.errors import InputError
from fednews.shared.gateway.bundle import MAX_DIM
from fednews.shared.gateway.calls import MAX_STAGE_SECONDS, MAX_WAIT_SECONDS

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
# Simulations have these too, and a server has no use for them.
UNUSED = ("epochs", "join_timeout", "loss", "layer_dropout")
# These are in the weights or the graphs, and so are fixed once there is a model.
MODEL_OPTIONS = (
    *("model", "dim", "vector_step", "components", "topics", "directions", "train_news"),
    *("encoder_layers", "max_history", "max_impressions", "max_candidates", "clip", "optimiser"),
)
# These make the promise to readers, and so are fixed once a device has been invited.
PROMISE_OPTIONS = ("method", "epsilon", "delta", "rounds", "max_participations")


def duration(text: str) -> float:
    """Return the seconds in a time such as 90d or 12 hours."""
    words = "s|sec|second|m|min|minute|h|hour|d|day|w|week|y|year"
    match = re.fullmatch(rf"([0-9]*\.?[0-9]+) *({words})s?", text.strip().lower())
    if not match or text.lower().endswith("ms"):
        raise InputError(f"{text!r} must be a time with its unit, like 90d, 12h, 10m or 30s")
    if not 0 < (seconds := float(match[1]) * _UNITS[match[2][0]]) <= 100 * _UNITS["y"]:
        raise InputError(f"{text!r} must be above 0, and at most 100 years")
    return seconds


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
    horizon: str = Field("30d", description="How long budgets must last, like 90d or 12h.")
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

    @field_validator("horizon")
    @classmethod
    def _is_duration(cls, horizon: str) -> str:
        duration(horizon)
        return horizon

    @property
    def cap(self) -> int:
        """The rounds that a device may join in one horizon."""
        return self.max_participations or self.rounds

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
