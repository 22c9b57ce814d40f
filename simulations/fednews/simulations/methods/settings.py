"""The settings of every method and model, with the presets that they choose."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fednews.server.config.presets import DEFAULT_MODELS, MODELS, preset
from fednews.server.config.settings import Positive, Settings

PRIVATE_METHODS = ("private", "local")
TRENDING_METHODS = (*PRIVATE_METHODS, "central")
NOISED_METHODS = (*PRIVATE_METHODS, "central-dp")  # those whose noise follows from epsilon

# The options that only some methods read, with those methods.
_READ_BY = {
    "epsilon": NOISED_METHODS,
    "delta": NOISED_METHODS,
    "clip": NOISED_METHODS,
    "rounds": (*NOISED_METHODS, "fedrec", "efficient-fedrec"),
    "max_participations": PRIVATE_METHODS,
    "min_cohort": TRENDING_METHODS,
    "max_cohort": TRENDING_METHODS,
    "tolerated_dropouts": (*TRENDING_METHODS, "efficient-fedrec"),
    "tolerated_colluders": (*TRENDING_METHODS, "efficient-fedrec"),
    "epochs": ("central",),
    "batch_size": ("central",),
    "sample_rate": ("central-dp", "fedrec"),
    "local_steps": ("central-dp",),
    "local_learning_rate": ("central-dp",),
    "coordinate_clip": ("fedrec",),
    "laplace_scale": ("fedrec",),
    "group_size": ("efficient-fedrec",),
}


class MethodSettings(Settings):
    method: Literal["private", "local", "central", "central-dp", "fedrec", "efficient-fedrec"] = (
        Field(
            "private", description="What readers send, and who adds noise. It may choose the model."
        )
    )
    model: str = Field(
        "attentive", description=f"One of {', '.join(MODELS)}, or your own as file.py:NAME."
    )
    word_vectors: str | None = Field(
        None, description="A file in GloVe's format; the encoder's token table if unset."
    )
    batch_size: int = Field(256, ge=1, description="Impressions in a step, for central.")
    sample_rate: float = Field(
        0.2, gt=0, le=1, description="The share of readers in a round of central-dp or fedrec."
    )
    local_steps: int = Field(1, ge=1, le=1000, description="A client's steps, for central-dp.")
    local_learning_rate: Positive = Field(0.1, description="The size of those steps.")
    coordinate_clip: float = Field(0.005, gt=0, description="The largest value that fedrec sends.")
    laplace_scale: float = Field(0.015, ge=0, lt=1e12, description="Of fedrec's noise on each.")
    group_size: int = Field(50, ge=2, description="Readers in a round of efficient-fedrec.")
    seed: int | None = Field(
        None, ge=0, lt=2**63, description="Repeats a run. Whoever knows it can remove the noise."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        names = ("method", "model", "optimiser")
        method, model, optimiser = (str(given.get(name, "")).strip().lower() for name in names)
        return preset(method, model, optimiser) | given

    @field_validator("model")
    @classmethod
    def _known(cls, model: str) -> str:
        source, _, name = model.rpartition(":")
        if source and name:
            return f"{Path(source).resolve()}:{name}" if source.endswith(".py") else model
        if (model := model.strip().lower()) not in MODELS:
            raise ValueError(f"it must be one of {', '.join(MODELS)}, or file.py:NAME")
        return model

    @field_validator("word_vectors")
    @classmethod
    def _absolute_file(cls, path: str | None) -> str | None:
        return path and str(Path(path).resolve())

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if self.trending_share and self.method not in TRENDING_METHODS:
            raise ValueError(f"{self.method} has no trending, so trending_share must be 0")
        return self

    def unread(self) -> dict[str, str]:
        reasons = super().unread()
        if not self.trending_share:
            reasons["horizon"] = "there is no trending"
        if self.local_steps == 1:
            reasons["local_learning_rate"] = "local_steps is 1"
        if self.model in DEFAULT_MODELS:
            reasons["layer_dropout"] = f"the model {self.model} has no dropout layers"
        for name, methods in _READ_BY.items():
            if self.method not in methods:
                reasons[name] = f"{self.method} does not read it, only {', '.join(methods)}"
        return reasons
