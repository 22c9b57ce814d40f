"""The choice of a method and a model, and the presets and options that come with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import (
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fednews.server.config.model import ModelOptions
from fednews.server.config.presets import DEFAULT_MODEL, DEFAULT_MODELS, MODELS, preset
from fednews.server.config.settings import DURING_A_RUN, Settings
from fednews.server.config.training import TrainingOptions
from fednews.shared.configuration.options import pairs_in
from fednews.shared.configuration.plugins import as_address, forget_changed, is_address
from fednews.shared.errors import InputError
from fednews.simulations.methods.method import SHARED_OPTIONS, Method, MethodOptions
from fednews.simulations.methods.registry import METHODS, BuiltInOptions, find_method

# The options for which a model of the user's own may bring defaults. None of them is of privacy.
_SET_BY_MODELS = {
    *ModelOptions.model_fields,
    *TrainingOptions.model_fields,
    *("residual", "word_vectors"),
} - {"method", "model", "rounds"}
# At first nearly all of a residual's clipped gradient is for articles' appeal, which the default
# model's step would overshoot.
RESIDUAL_STEP = 0.4


class OwnMethodOptions(MethodOptions):
    """Where a method of the user's own keeps the options that it declares."""

    method_options: str = Field(
        "", description="The options that a method of your own declares, like quantile=0.5."
    )


class StrategyOptions(MethodOptions):
    """The option that puts one of Flower's strategies in the place of the server's optimiser."""

    strategy: str | None = Field(
        None,
        description="A Flower strategy to take the server's step, like FedYogi or file.py:NAME.",
    )

    @field_validator("strategy", mode="before")
    @classmethod
    def _name_or_address(cls, given: object) -> object:
        if given is None or isinstance(given, int | float):
            return given
        return as_address(given.strip() if isinstance(given, str) else given, "STRATEGY")


class MethodSettings(StrategyOptions, OwnMethodOptions, BuiltInOptions, Settings):
    """The settings of training, for any method and any model."""

    owner = "Model"

    method: str = Field(
        "private",
        description=f"How to train: {', '.join(METHODS)}, or your own as file.py:NAME.",
    )
    model: str = Field(
        DEFAULT_MODEL,
        description=f"What to train: {', '.join(MODELS)}, or your own as file.py:NAME.",
    )
    residual: bool = Field(
        False,
        description="Whether the model starts at the floor, and learns a correction to it. The "
        "default models always do.",
    )
    word_vectors: str | None = Field(
        None,
        description="A file of word vectors in GloVe's format. If unset, the encoder's own table "
        "of tokens serves.",
    )

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if info.context != DURING_A_RUN:
            forget_changed()  # or a file that was edited since would give its old preset
        given = given | {"method": method_name(given.get("method", "private"))}
        if not isinstance(given.get("model", ""), str | int | float):
            given["model"] = as_address(given["model"], "MODEL")
        method = find_method(given["method"])
        defaults = _preset_of(method, given)
        if not method.supports.trending:
            defaults["trending_share"] = 0.0
        if given.keys() & set(method.length_options):
            defaults["grow"] = False
        return cls._with_own_options(method, defaults, given)

    @classmethod
    def _with_own_options(
        cls, method: type[Method], defaults: dict[str, Any], given: dict[str, Any]
    ) -> dict[str, Any]:
        """Check the options that a user's method declares, and keep them in `method_options`."""
        written = pairs_in(str(given.get("method_options", "")))
        declared = own_option_names(method)
        if taken := declared & cls.model_fields.keys():
            raise InputError(
                f"{method.name} declares {min(taken)}, which is an option already; "
                "list it in the method's `reads`, and give its default in the `preset`"
            )
        if unknown := written.keys() - declared:
            raise InputError(f"{method.name} has no option {min(unknown)!r} of its own")
        values = defaults | written | given
        own = method.options.resolve(**{name: values.pop(name, None) for name in declared})
        texts = {name: str(value) for name, value in own if name in declared and value is not None}
        if any("," in text for text in texts.values()):
            raise InputError(f"no option of {method.name} may have a comma in its value")
        return values | {"method_options": ",".join(map("=".join, texts.items()))}

    @field_validator("model")
    @classmethod
    def _known_model(cls, model: str) -> str:
        if is_address(model):
            return as_address(model)
        model = model.strip().lower()
        if model not in MODELS:
            raise ValueError(f"it must be one of {', '.join(MODELS)}, or file.py:NAME")
        return model

    @field_validator("word_vectors")
    @classmethod
    def _absolute_file(cls, path: str | None) -> str | None:
        return str(Path(path).resolve()) if path else path

    @model_validator(mode="after")
    def _check_trending(self) -> Self:
        if self.trending_share and not self.method_class.supports.trending:
            name = self.method_class.name
            raise ValueError(f"{name} has no trending, so trending_share must be 0")
        return self

    @property
    def method_class(self) -> type[Method]:
        """The method that the option `method` names."""
        return find_method(self.method)

    @property
    def has_local_noise(self) -> bool:
        """Whether each device adds all the noise, and not only its cohort's share."""
        return self.method_class.supports.local_noise

    @property
    def steps_layers_alike(self) -> bool:
        """Whether trained encoder layers take the same step as the model's own weights."""
        return bool(self.strategy) or self.method_class.averages_models

    def unread(self) -> dict[str, str]:
        """Return the options that would change nothing under these settings, each with why."""
        reasons = super().unread()
        if self.strategy:
            reasons |= dict.fromkeys(["optimiser", "momentum"], "the strategy takes the step")
        if self.steps_layers_alike:
            reasons["encoder_learning_rate"] = "all weights take the same step"
        if not self.trending_share:
            reasons["horizon"] = "there is no trending"
        if self.model in DEFAULT_MODELS:
            reasons["layer_dropout"] = f"the model {self.model} has no dropout layers"
            reasons["residual"] = f"the model {self.model} always starts at the floor"
        for name in (*SHARED_OPTIONS, *BuiltInOptions.model_fields):
            if not _reads(self.method_class, name):
                others = ", ".join(each.name for each in METHODS.values() if _reads(each, name))
                reasons[name] = f"{self.method_class.name} does not read it, only {others}"
                if is_address(self.method):
                    reasons[name] += ". If it should, list the option in its `reads`"
        return reasons


def _preset_of(method: type[Method], given: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults that come with the method and the model of these options."""
    model = str(given.get("model") or method.preset.get("model", DEFAULT_MODEL))
    of_own_model: Mapping[str, Any] = {}
    if is_address(model):
        from fednews.server.models.architecture import architecture  # it imports torch

        parts = architecture(as_address(model))
        of_own_model = parts.preset
        is_light = parts.news is None
        if unknown := of_own_model.keys() - _SET_BY_MODELS:
            raise InputError(f"the preset of {model} has {min(unknown)}, which no model may set")
    else:
        model = model.strip().lower()
        is_light = model in DEFAULT_MODELS
    given = {**of_own_model, **given}
    # Under noise, a residual gains most from the few weights that it shares with the default model.
    is_residual = model not in DEFAULT_MODELS and _is_on(given.get("residual", False))
    is_noisy_residual = is_residual and "epsilon" in method.reads
    optimiser = str(given.get("optimiser", "")).strip().lower()
    defaults = preset(
        method.preset, method.preset_by_model, model, optimiser, is_light or is_noisy_residual
    )
    if is_noisy_residual and optimiser != "adam":
        defaults["learning_rate"] = RESIDUAL_STEP
    return defaults | dict(of_own_model)


def _is_on(switch: object) -> bool:
    """Read a switch as its option will. What is no switch is refused there."""
    try:
        return TypeAdapter(bool).validate_python(switch)
    except ValidationError:
        return False


def method_name(given: object) -> str:
    """Return what the option `method` holds for a name, an address or a class."""
    for name, built_in in METHODS.items():
        if given is built_in:
            return name
    if isinstance(given, str | int | float) and not is_address(str(given)):
        return str(given).strip().lower()
    return as_address(given)


def own_option_names(method: type[Method]) -> set[str]:
    """Return the options that a method declares, less any that it inherits from a built-in one."""
    inherited = (base for base in method.options.__mro__ if issubclass(BuiltInOptions, base))
    built_in = {name for base in inherited for name in getattr(base, "model_fields", {})}
    return method.options.model_fields.keys() - built_in


def _reads(method: type[Method], name: str) -> bool:
    return name in method.reads or name in method.options.model_fields
