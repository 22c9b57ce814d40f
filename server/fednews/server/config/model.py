"""The options that shape the model, and what it reads."""

from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from fednews.server.config.bounds import Fraction
from fednews.server.config.presets import DEFAULT_MODEL
from fednews.shared.catalogue import InputShape
from fednews.shared.configuration.options import Options
from fednews.shared.protocol.trending import PAIRWISE_SHARPNESS

# These take the place of an encoder's name.
OWN_VECTORS = "own-vectors"
NO_CONTENT = "no-content"


class ModelOptions(Options):
    """The model, its encoder, and the sizes of its inputs."""

    owner = "Model"

    model: str = DEFAULT_MODEL
    encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="The pretrained text encoder: its name on Hugging Face, or its folder.",
    )
    encoder_layers: int = Field(
        0, ge=0, description="How many of the encoder's upper layers are trained. 0 freezes it."
    )
    train_news: bool = Field(
        True, description="Whether the news model is trained, beside the user model."
    )
    max_history: int = Field(
        50, ge=1, le=1000, description="How many of a reader's latest clicks the model reads."
    )
    max_impressions: int = Field(
        16, ge=1, le=256, description="How many of a reader's latest impressions are trained on."
    )
    max_candidates: int = Field(
        32, ge=2, le=1000, description="How many of an impression's candidates are trained on."
    )
    dim: int = Field(
        384, ge=1, description="The largest length of the vector that devices hold for an article."
    )
    vector_step: float = Field(
        0.0,
        ge=0,
        le=0.25,
        description="The step to which those vectors are rounded. At 0, each value takes a byte.",
    )
    components: int = Field(
        48, ge=0, description="The number of principal components in the public basis of articles."
    )
    topics: int = Field(
        64, ge=0, le=4096, description="The number of clusters of articles in the public basis."
    )
    directions: int = Field(
        1,
        ge=1,
        description="How many values of an article's vector are trained. The first is its bias.",
    )
    loss: Literal["pairwise", "softmax"] = Field(
        "pairwise", description="The loss that sets an impression's clicks against its other items."
    )
    layer_dropout: Fraction = Field(0.0, description="The rate of the model's dropout layers.")

    @field_validator("encoder")
    @classmethod
    def _absolute_if_folder(cls, encoder: str) -> str:
        """A run must find its encoder again from any folder."""
        return str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder

    @property
    def shape(self) -> InputShape:
        """The sizes to which a reader's examples are cut."""
        return InputShape(self.max_history, self.max_impressions, self.max_candidates)

    @property
    def sharpness(self) -> float:
        """The factor that turns a score into the log of a click's odds."""
        return PAIRWISE_SHARPNESS if self.loss == "pairwise" else 1.0
