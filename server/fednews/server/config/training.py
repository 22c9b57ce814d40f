"""The options of the rounds, and of the server's optimiser."""

from typing import Any, Literal

from pydantic import Field, model_validator

from fednews.server.config.bounds import Fraction, Positive
from fednews.shared.configuration.options import Options

# For the default model. Adam moves each weight by about this much, whatever the gradient's size.
ADAM_STEP = 0.01
DEFAULT_ROUNDS = 4


class TrainingOptions(Options):
    """The method, its number of rounds, and how the server steps the weights."""

    owner = "Method"

    method: str = "private"
    rounds: int = Field(
        DEFAULT_ROUNDS,
        ge=1,
        le=100_000,
        description="The number of rounds. If unset, it is at least max_participations.",
    )
    optimiser: Literal["momentum", "adam"] = Field(
        "momentum", description="The optimiser with which the server steps the weights."
    )
    learning_rate: Positive = Field(
        1.6,
        description="The server's first step. If unset, it is less for more rounds, and 0.01 "
        "for Adam.",
    )
    momentum: Fraction = Field(0.5, description="The momentum of the server's optimiser.")
    encoder_learning_rate: Positive = Field(
        5e-5, description="Adam's step for the encoder layers that are trained."
    )

    @model_validator(mode="before")
    @classmethod
    def _step_that_suits(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Adam takes smaller steps by default, and so do more rounds."""
        if str(given.get("optimiser")).strip().lower() == "adam":
            given = {"learning_rate": ADAM_STEP} | given
        rounds = str(given.get("rounds", given.get("max_participations")))
        if rounds.isdecimal() and int(rounds) > DEFAULT_ROUNDS:
            return {"rounds": int(rounds), "learning_rate": max(0.8, 6.4 / int(rounds))} | given
        return given
