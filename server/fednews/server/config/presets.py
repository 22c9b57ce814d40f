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
EVERY_MODEL = "*"  # in a method's presets by model


def preset(
    of_method: Mapping[str, Any],
    by_model: Mapping[str, Mapping[str, Any]],
    model: str,
    optimiser: str | None,
    is_light: bool,
) -> dict[str, Any]:
    """Return a method's preset, overridden by its model's and then by the method's for that model.

    A model that `is_light` is trained as the default one is, and any other as published ones are.
    """
    if is_light:  # what a method gives for one of the default models serves for all that are light
        settings = dict(of_method)
        names = [EVERY_MODEL, *DEFAULT_MODELS]
    else:
        settings = {**of_method, **MODELS.get(model, _PUBLISHED)}
        names = [EVERY_MODEL]
    for name in [*names, model]:
        settings |= by_model.get(name, {})
    # A step that suits one optimiser is a hundred times off for the other.
    if optimiser in _OTHER_STEPS and optimiser != settings.get("optimiser", "momentum"):
        settings.pop("learning_rate", None)
        if not is_light:
            settings["learning_rate"] = _OTHER_STEPS[optimiser]
    return settings
