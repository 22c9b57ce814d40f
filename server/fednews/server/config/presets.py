"""The settings that each model and method has unless others are given: its paper's, where known."""

from typing import Any

# The default model, and the same with articles' ages. They share their settings.
DEFAULT_MODELS = ("attentive", "timely")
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
_METHODS: dict[str, dict[str, Any]] = {
    "central-dp": {"rounds": 20, "sample_rate": 0.2, "trending_share": 0.0},
    "fedrec": {"model": "fedrec", "rounds": 300, "sample_rate": 0.02, "trending_share": 0.0},
    "efficient-fedrec": {"model": "plm-nr", "rounds": 2000, "trending_share": 0.0},
}
_PAIRS: dict[tuple[str, str], dict[str, Any]] = {
    ("central", "attentive"): {"learning_rate": 0.8},
    ("central-dp", "attentive"): {"learning_rate": 0.4},
    ("fedrec", "fedrec"): {"optimiser": "momentum", "momentum": 0.0, "learning_rate": 0.5},
    ("efficient-fedrec", "plm-nr"): {
        "encoder": "google-bert/bert-base-uncased",
        "encoder_layers": 6,
        "learning_rate": 5e-5,
        "encoder_learning_rate": 5e-5,
        "max_candidates": 21,
    },
}


# A published model's step, under the optimiser that its preset does not have.
_OTHER_STEPS = {"adam": 1e-3, "momentum": 0.1}


def preset(method: str, model: str | None, optimiser: str | None = None) -> dict[str, Any]:
    """Return the settings for this choice. A user's own model is trained as published ones are."""
    own = _METHODS.get(method, {})
    model = model or own.get("model", "attentive")
    model = "attentive" if model in DEFAULT_MODELS else model
    settings = own | MODELS.get(model, _PUBLISHED) | _PAIRS.get((method, model), {})
    # A step that suits one optimiser is a hundred times off for the other.
    if optimiser in _OTHER_STEPS and optimiser != settings.get("optimiser", "momentum"):
        settings.pop("learning_rate", None)
        if model != "attentive":
            settings["learning_rate"] = _OTHER_STEPS[optimiser]
    return settings
