"""One configuration for flags, TOML files and Flower's run config."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import Field, ValidationError, ValidationInfo, field_validator

from fednews.client.policy import Policy
from fednews.server.settings import Settings
from fednews.shared.errors import InputError


class Config(Settings):
    """The settings of training, and those that only a simulation has."""

    seed: int | None = Field(
        None, ge=0, lt=2**63, description="Repeats a run. Whoever knows it can remove the noise."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to compute.")
    precision: Literal["auto", "fp32", "bf16"] = Field(
        "auto", description="Of matrix products; auto takes bf16 where the hardware has it."
    )
    dropout_rate: float = Field(
        0.0, ge=0, le=1, description="The chance that a simulated device drops out of a round."
    )
    masks: bool = Field(
        False, description="Run secure aggregation in a simulation too. Real nodes always do."
    )
    holdout: bool = Field(
        False, description="For tuning: leave out the last training day, and score it, not dev."
    )

    @field_validator("method", "model", "device", "precision", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: object, info: ValidationInfo) -> object:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("this option is not a switch")
        return value

    @field_validator("encoder")
    @classmethod
    def _absolute(cls, encoder: str) -> str:
        """A run must find its encoder again from any folder."""
        return str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder

    @classmethod
    def resolve(cls, file: Path | str | None = None, **options: Any) -> "Config":
        """Return the defaults, overridden by a TOML file and then by options that are not None."""
        given = {} if file is None else _read_toml(Path(file))
        overrides = {name: value for name, value in options.items() if value is not None}
        try:
            return cls(**given | overrides)
        except ValidationError as error:
            problem = error.errors()[0]
            from_file = problem["loc"] and problem["loc"][0] not in overrides
            raise InputError((f"{file}: " if from_file else "") + _explain(problem)) from error

    @property
    def policy(self) -> Policy:
        """What simulated devices allow: just what the plan asks."""
        return Policy(self.epsilon, self.delta, self.min_cohort, self.tolerated_colluders)

    def check_deployable(self) -> None:
        for name in ("seed", "dropout_rate", "holdout"):
            if getattr(self, name) != Config.model_fields[name].default:
                raise InputError(f"{name} is for simulations, and these SuperNodes are real")

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{file} is not valid TOML in UTF-8: {error}") from error
    options = {name.lower().replace("-", "_"): value for name, value in table.items()}
    if len(options) < len(table):
        raise InputError(f"{file} sets one option twice, in different spellings")
    return options


def _explain(problem: Mapping[str, Any]) -> str:
    if not problem["loc"]:
        return str(problem["ctx"]["error"])
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, Config.model_fields, 1)
        return f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
    return f"{name} is {problem['input']!r}: {problem['msg'][0].lower()}{problem['msg'][1:]}"
