"""The choice of a method and a model, and the presets and options that come with it."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from fednews.server.config.presets import DEFAULT_MODEL, DEFAULT_MODELS, MODELS, preset
from fednews.server.config.settings import Settings
from fednews.shared.configuration.options import pairs_in
from fednews.shared.configuration.plugins import as_address, is_address
from fednews.shared.errors import InputError
from fednews.simulations.methods.method import SHARED_OPTIONS, Method, MethodOptions
from fednews.simulations.methods.registry import METHODS, BuiltInOptions, find_method


class OwnMethodOptions(MethodOptions):
    """Where a method of the user's own keeps the options that it declares."""

    method_options: str = Field(
        "", description="The options that a method of your own declares, like quantile=0.5."
    )


class MethodSettings(OwnMethodOptions, BuiltInOptions, Settings):  # type: ignore[misc]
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
    word_vectors: str | None = Field(
        None,
        description="A file of word vectors in GloVe's format. If unset, the encoder's own table "
        "of tokens serves.",
    )

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = given | {"method": method_name(given.get("method", "private"))}
        if not isinstance(given.get("model", ""), str | int | float):
            given["model"] = as_address(given["model"], "MODEL")
        method = find_method(given["method"])
        model = str(given.get("model", "")).strip().lower()
        optimiser = str(given.get("optimiser", "")).strip().lower()
        defaults = preset(method.preset, method.preset_by_model, model, optimiser)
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

    def unread(self) -> dict[str, str]:
        """Return the options that would change nothing under these settings, each with why."""
        reasons = super().unread()
        if not self.trending_share:
            reasons["horizon"] = "there is no trending"
        if self.model in DEFAULT_MODELS:
            reasons["layer_dropout"] = f"the model {self.model} has no dropout layers"
        for name in (*SHARED_OPTIONS, *BuiltInOptions.model_fields):
            if not _reads(self.method_class, name):
                others = ", ".join(each.name for each in METHODS.values() if _reads(each, name))
                reasons[name] = f"{self.method_class.name} does not read it, only {others}"
                if is_address(self.method):
                    reasons[name] += ". If it should, list the option in its `reads`"
        return reasons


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
