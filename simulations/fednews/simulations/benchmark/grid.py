"""Which runs a report holds: a TOML file of axes, and every combination of their values."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from fednews.server.config.presets import DEFAULT_MODEL
from fednews.shared.configuration.options import Options, spelled_plainly
from fednews.shared.configuration.plugins import as_address
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import require_small_delta
from fednews.simulations.config import Config
from fednews.simulations.data.options import DataOptions
from fednews.simulations.methods.central import Central
from fednews.simulations.methods.choice import method_name, own_option_names
from fednews.simulations.methods.method import Method
from fednews.simulations.methods.registry import find_method

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}
MAX_CELLS = 20_000
Axes = dict[str, Any]  # each option's value, or a list of them
_CEILING: Axes = {"method": Central.name, "model": DEFAULT_MODEL, "word_vectors": None}


@dataclass(frozen=True)
class Row:
    """Runs that differ in their seed alone. `series` names those that differ in ε or readers."""

    series: str
    config: Config
    readers: float | None = None  # a count, or below 1 a share
    given: tuple[tuple[str, Any], ...] = ()  # the options that `config` was made from

    @property
    def epsilon(self) -> float | None:
        """The ε that was asked for, if the method takes one."""
        return self.config.epsilon if "epsilon" in self.config.method_class.reads else None

    def is_typical(self, epsilon: float) -> bool:
        """Whether it stands for its series: on all readers, and at this ε if it takes one."""
        return self.readers is None and self.epsilon in (None, epsilon)

    def with_options(self, **options: Any) -> "Row":
        """Return the row with these options in place of its own."""
        given = _without_unread(dict(self.given) | options)
        return Row(self.series, Config.resolve(**given), self.readers, tuple(given.items()))


class Grid(Options):
    """What a report compares: common options, tables of axes, and what is tuned."""

    name: str = Field("Privacy and accuracy", min_length=1, max_length=200)
    seeds: int = Field(5, ge=1, le=100)
    audit_trials: int = Field(100_000, ge=0)
    tolerance: float = Field(0.2, gt=0, le=100)  # the points of AUC that noise may cost
    options: Axes = Field(default_factory=dict)
    grid: list[Axes] = Field(default_factory=list)
    tune: Axes = Field(default_factory=dict)

    @classmethod
    def load(
        cls,
        file: Path | str | None = None,
        preset: str | None = None,
        name: str | None = None,
        seeds: int | None = None,
        **options: Any,
    ) -> Self:
        """Return a preset, with what the file and then the arguments set in its place."""
        if (preset := (preset or "default").strip().lower()) not in PRESETS:
            raise InputError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
        grid = cls.over(cls.resolve(PRESETS[preset]).model_dump(), file, {})
        common = grid.options | {key: value for key, value in options.items() if value is not None}
        return cls.over(grid.model_dump(), None, {"name": name, "seeds": seeds, "options": common})

    @field_validator("grid", mode="before")
    @classmethod
    def _one_or_many(cls, tables: object) -> object:
        tables = [tables] if isinstance(tables, dict) else tables
        if isinstance(tables, list):
            return [_by_address(each) if isinstance(each, dict) else each for each in tables]
        return tables

    @field_validator("options", "tune")
    @classmethod
    def _plain(cls, axes: Axes) -> Axes:
        return _by_address(spelled_plainly(axes, "a table"))

    @model_validator(mode="after")
    def _check(self) -> Self:
        tables = [spelled_plainly(table, "a table") for table in self.grid]
        if any("seed" in table for table in (self.options, self.tune, *tables)):
            raise ValueError("a report takes seeds, which is their number, and no seed")
        if misplaced := DataOptions.model_fields.keys() & itertools.chain(self.tune, *tables):
            raise ValueError(f"{min(misplaced)} goes under [options]: a report has one data set")
        if self.tune and self.base.holdout:
            raise ValueError("holdout would score the day that [tune] chooses on")
        if fixed := self.tune.keys() & {"method", "model", "epsilon", "delta"}:
            raise ValueError(f"{min(fixed)} cannot be tuned")
        cells = self.seeds * sum(map(_size, tables)) * (1 + _size(self.tune))
        if cells > 2 * MAX_CELLS:
            raise ValueError(f"the grid has {cells // 2:,} cells or more, over {MAX_CELLS:,}")
        for row in self.rows():
            self.candidates(row)
        return self

    @property
    def base(self) -> Config:
        """The default method and model, as the floor and the audit take them."""
        shared = self.options.keys() - {"method", "model", "word_vectors"} - self._declared
        return Config.resolve(**{name: self.options[name] for name in shared})

    @cached_property
    def _declared(self) -> set[str]:
        """The options that the user's own methods in this grid declare."""
        settings = [self.options | each for table in self.grid for each in _combinations(table)]
        return {name for each in settings for name in own_option_names(_method_of(each))}

    def rows(self) -> list[Row]:
        """Return the rows. The first is the ceiling: the default model, trained without privacy.

        Every series that takes an ε has a row without noise, to measure what the noise costs.
        """
        settings = [each for table in self.grid for each in _combinations(table)]
        rows: dict[object, Row] = {}
        for row in map(self._row, [_CEILING, *settings]):
            rows.setdefault((row.config, row.readers), row)
        priced = [row for row in rows.values() if row.epsilon and row.readers is None]
        complete = {row.series for row in priced if row.epsilon == math.inf}
        result = list(rows.values())
        for series, last in {row.series: row for row in priced}.items():
            if series not in complete:
                result.insert(result.index(last) + 1, last.with_options(epsilon=math.inf))
        return result

    def refuse_unread(self) -> None:
        """Refuse an option that none of the runs it is given for would read.

        One that some of them read is left out of the others, so that a table may list methods.
        """
        require_small_delta(self.base.delta)
        shared = {name: value for name, value in self.options.items() if name != "group_size"}
        all_settings = [each for table in self.grid for each in _combinations(table)]
        everything = [_CEILING, {}, *all_settings]  # the empty one is the floor and the audit
        scopes = [(table, _combinations(table)) for table in self.grid]
        for axes, settings in [*scopes, (shared, everything), (self.tune, everything)]:
            for name, values in spelled_plainly(axes, "a table").items():
                if name in Config.model_fields.keys() - {"method", "model", "trending_share"}:
                    for value in values if isinstance(values, list) else [values]:
                        self._refuse_if_never_read(name, value, settings)

    def _refuse_if_never_read(self, name: str, value: Any, settings: list[Axes]) -> None:
        for setting in settings:
            config = Config.resolve(**self._given(setting) | {name: value})
            if name not in config.unread():
                return
        config.refuse_unread([name])

    def candidates(self, row: Row) -> list[Row]:
        """Return the row under each tuning, which never overrides an axis of the grid."""
        of_others = self._declared - own_option_names(row.config.method_class)
        fixed = dict(row.given).keys() | of_others
        free = {name: values for name, values in self.tune.items() if name not in fixed}
        return list(dict.fromkeys(row.with_options(**each) for each in _combinations(free)))

    def _row(self, setting: Axes) -> Row:
        label = setting.get("label")
        readers = setting.get("readers")
        if readers is not None and not (
            type(readers) in (int, float) and readers > 0 and (readers < 1 or readers % 1 == 0)
        ):
            raise InputError(f"readers is {readers!r}: it must be a count, or a share below 1")
        given = _without_unread(self._given(setting))
        config = Config.resolve(**given)
        words = [config.method_class.name]
        if label is not None:
            words.insert(0, str(label)[:200])
        if config.model != DEFAULT_MODEL:
            words.append(Path(config.model).name)
        named = (setting.keys() & given.keys()) - {"method", "model", "epsilon"}
        words += [f"{name} {setting[name]}" for name in sorted(named) if setting[name] is not None]
        return Row(", ".join(words), config, readers, tuple(given.items()))

    def _given(self, setting: Axes) -> Axes:
        given = self.options | {n: v for n, v in setting.items() if n not in ("label", "readers")}
        method = _method_of(given)
        if not method.supports.trending:
            given["trending_share"] = setting.get("trending_share")
        of_others = self._declared - own_option_names(method)
        return {name: value for name, value in given.items() if name not in of_others}


def _method_of(given: Axes) -> type[Method]:
    return find_method(method_name(given.get("method") or Config.model_fields["method"].default))


def _by_address(axes: Axes) -> Axes:
    """Replace the methods, models and formats that Python passed as objects by their addresses."""

    def address(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [address(name, each) for each in value]
        if value is None or isinstance(value, str | int | float):
            return value
        return method_name(value) if name == "method" else as_address(value, name.upper())

    code = axes.keys() & {"method", "model", "format", "strategy"}
    return axes | {name: address(name, axes[name]) for name in code}


def _without_unread(given: Axes) -> Axes:
    unread = Config.resolve(**given).unread()
    return {name: value for name, value in given.items() if name not in unread}


def _size(axes: Axes) -> int:
    return math.prod(len(values) for values in axes.values() if isinstance(values, list))


def _combinations(axes: Axes) -> list[Axes]:
    axes = spelled_plainly(axes, "a table")
    if empty := [name for name, values in axes.items() if values == []]:
        raise InputError(f"{empty[0]} has no values")
    values = [each if isinstance(each, list) else [each] for each in axes.values()]
    return [dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*values)]
