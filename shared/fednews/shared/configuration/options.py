"""Typed options from flags, TOML files and Flower's run config, with errors that name the cause."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from fednews.shared.configuration.sources import read_toml as read_toml
from fednews.shared.configuration.sources import spelled_plainly as spelled_plainly
from fednews.shared.configuration.sources import unknown_option
from fednews.shared.errors import InputError

# Whose an option is, in the order in which help and the reference list them.
OWNERS = ("Data", "Model", "Method", "Privacy", "Simulation", "Server", "Hardware")


class Options(BaseModel):
    """A frozen set of options. Each is declared once, as a field with a description.

    Its flag, its key in TOML files and its entry in the help all follow from that declaration.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)
    # The heading under which help and the reference list the options that this class declares.
    owner: ClassVar[str] = "Options"
    # What a file may also hold, which a command reads for itself.
    command_settings: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def owner_of(cls, name: str) -> str:
        """Return the owner of the class that first declared an option."""
        bases = [base for base in reversed(cls.__mro__) if issubclass(base, Options)]
        return next(base.owner for base in bases if name in base.model_fields)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and kind is not bool:
            raise ValueError("this option is not a switch")
        is_choice = get_origin(kind) is Literal and isinstance(value, str)
        return str(value).strip().lower() if is_choice else value

    @classmethod
    def resolve(cls, file: Path | str | None = None, **options: Any) -> Self:
        """Return the defaults, overridden by a TOML file and then by options that are not None."""
        return cls.over({}, file, options)

    @classmethod
    def over(
        cls, base: dict[str, Any], file: Path | str | None, options: Mapping[str, Any]
    ) -> Self:
        """Return `base`, overridden by a TOML file and then by options that are not None."""
        table = {} if file is None else read_toml(Path(file))
        given = {name: table[name] for name in table if name not in cls.command_settings}
        overrides = {name: value for name, value in options.items() if value is not None}
        try:
            return cls(**base | given | overrides)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = _explain(problem, [*cls.model_fields, *cls.command_settings])
            if problem["loc"] and problem["loc"][0] in given.keys() - overrides.keys():
                cause = f"{file}: {cause}"
            raise InputError(cause) from error


def pairs_in(text: str) -> dict[str, str]:
    """Return the names and values in a text like "reader=uid, time=ts"."""
    pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
    return {name.strip().lower(): value.strip() for name, _, value in pairs}


def _explain(problem: Mapping[str, Any], known: Iterable[str]) -> str:
    if not problem["loc"]:
        return str(problem["ctx"]["error"])
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return unknown_option(name, known)
    return f"{name} is {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"
