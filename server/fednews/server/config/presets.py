"""The settings that each model has unless others are given: its paper's, where known."""

from collections.abc import Mapping
from typing import Any

DEFAULT_MODEL = "timely"
AGELESS_MODEL = "attentive"  # the same without articles' ages. Untrained, it is the floor
# These two share their settings, and one can start from the other's weights.
DEFAULT_MODELS = (DEFAULT_MODEL, AGELESS_MODEL)
_PUBLISHED = {
    "loss": "softmax",
    "max_candidates": 5,
    "layer_dropout": 0.2,
    "optimiser": "adam",
    "learning_rate": 1e-3,
    "batch_size": 64,
}
MODELS: dict[str, dict[str, Any]] = {
    **{name: {} for name in DEFAULT_MODELS},
    **dict.fromkeys(["nrms", "naml", "lstur", "npa", "gru", "dkn", "pp-rec", "fedrec"], _PUBLISHED),
    "plm-nr": _PUBLISHED
    | {"encoder_layers": 2, "encoder_learning_rate": 1e-5, "learning_rate": 3e-4},
}
# A published model's step, under the optimiser that its preset does not have.
_OTHER_STEPS = {"adam": 1e-3, "momentum": 0.1}


def preset(
    of_method: Mapping[str, Any],
    by_model: Mapping[str, Mapping[str, Any]],
    model: str | None,
    optimiser: str | None = None,
) -> dict[str, Any]:
    """Return a method's preset, overridden by its model's and then by the method's for that model.

    A user's own model is trained as published ones are.
    """
    model = model or of_method.get("model", DEFAULT_MODEL)
    settings = {**of_method, **MODELS.get(model, _PUBLISHED)}
    if model in DEFAULT_MODELS:  # what a method gives for one of them serves for the other too
        for name in DEFAULT_MODELS:
            settings |= by_model.get(name, {})
    settings |= by_model.get(model, {})
    # A step that suits one optimiser is a hundred times off for the other.
    if optimiser in _OTHER_STEPS and optimiser != settings.get("optimiser", "momentum"):
        settings.pop("learning_rate", None)
        if model not in DEFAULT_MODELS:
            settings["learning_rate"] = _OTHER_STEPS[optimiser]
    return settings
