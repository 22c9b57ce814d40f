"""What a model is made of, and finding one by its name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any

from torch import nn

from fednews.server.config.presets import MODELS
from fednews.server.models.residual import Residual
from fednews.server.text.inputs import Sizes
from fednews.shared.configuration.plugins import load_named


@dataclass(frozen=True)
class Architecture:
    """A model's recipe: how to build its news and user encoders, and what they read."""

    # From a Text to [..., dim]. None is the default news model, which has its own width.
    news: Callable[[Sizes], nn.Module] | None
    # From the history and the candidates, both News, to [readers, impressions, candidates].
    user: Callable[[int], nn.Module]
    dim: int = 0  # the width of the news encoder's vectors
    # What it needs beside the title's words: "abstract", "entities", "ages" or "encoder".
    reads: tuple[str, ...] = ()
    personal: int = 0  # the size of a reader's own vector
    personal_news: bool = False  # whether the news encoder reads that vector
    # Readers may share a batch only if all weights are in linear layers and no step mixes readers.
    # Otherwise each reader's gradient is taken alone, which is right for any model.
    batched: bool = False
    preset: Mapping[str, Any] = field(default_factory=dict, hash=False)  # its defaults for options


def architecture(model: str, residual: bool = False) -> Architecture:
    """Return the architecture named by a built-in name, `file.py:NAME` or `module:NAME`.

    With `residual`, its scores are a correction to the floor's.
    """
    if residual:
        plain = architecture(model)
        return replace(plain, user=partial(Residual, plain.user))
    if model not in MODELS:
        return load_named(model, Architecture, "model")
    module = import_module(f"fednews.server.models.{model.replace('-', '_')}")
    built_in: Architecture = module.MODEL
    return built_in


def set_dropout(model: nn.Module, rate: float) -> None:
    """Turn on the model's dropout layers at this rate, or turn them off with 0.

    All else stays as in evaluation, so that no layer gathers statistics of readers' data.
    """
    model.eval()
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = rate
            layer.training = rate > 0


def trainable(model: nn.Module) -> list[nn.Parameter]:
    """Return the model's weights that are not frozen, in their usual order."""
    return [weight for weight in model.parameters() if weight.requires_grad]
