"""Typed options from flags, TOML files and Flower's run config, with errors that name the cause."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from fednews.shared.configuration.decoding import encoding_of
from fednews.shared.errors import InputError


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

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
        """As `resolve`, with `base` in place of the defaults."""
        given = {} if file is None else _read_toml(Path(file))
        overrides = {name: value for name, value in options.items() if value is not None}
        try:
            return cls(**base | given | overrides)
        except ValidationError as error:
            problem = error.errors()[0]
            from_file = problem["loc"] and problem["loc"][0] in given.keys() - overrides.keys()
            cause = _explain(problem, cls.model_fields)
            raise InputError(f"{file}: {cause}" if from_file else cause) from error


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        content = file.read_bytes()
        table = tomllib.loads(content.decode(encoding_of(content, file)))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from error
    return spelled_plainly(table, file)


def spelled_plainly(table: Mapping[str, Any], source: object) -> dict[str, Any]:
    options = {name.lower().replace("-", "_"): value for name, value in table.items()}
    if len(options) < len(table):
        raise InputError(f"{source} sets one option twice, in different spellings")
    return options


def _explain(problem: Mapping[str, Any], known: Iterable[str]) -> str:
    if not problem["loc"]:
        return str(problem["ctx"]["error"])
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, known, 1)
        return f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
    return f"{name} is {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"
