"""A log that is given as DataFrames, which is read as a publisher's tables are."""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from fednews.shared.errors import InputError

DataFrame = Any  # of polars or pandas


@dataclass(frozen=True)
class Source:
    """A data folder, and what a run calls it."""

    folder: Path
    name: str  # the same whenever the data is


@contextmanager
def as_folder(data: Path | str | DataFrame, articles: DataFrame | None) -> Iterator[Source]:
    """Yield a data folder as it is, or else write the frames to a private one for a while."""
    if isinstance(data, Path | str):
        if articles is not None:
            raise InputError("articles goes with a DataFrame of events, and data is a folder")
        yield Source(Path(data), str(Path(data).resolve()))
        return
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in [("events", data), ("articles", articles)]:
            if frame is not None or name == "events":
                path = Path(folder, f"{name}.parquet")
                _as_polars(name, frame).write_parquet(path)
                digest.update(path.read_bytes())
        try:
            yield Source(Path(folder), f"DataFrames {digest.hexdigest()[:16]}")
        except InputError as error:  # the user knows of no such files
            message = re.sub(f"{re.escape(folder)}.(\\w+).parquet", r"the \1 frame", str(error))
            raise InputError(message.replace(folder, "the DataFrames")) from error


def _as_polars(name: str, frame: DataFrame) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect().rechunk()
    if type(frame).__name__ != "DataFrame":
        raise InputError(f"{name} must be a polars or pandas DataFrame, not {type(frame).__name__}")
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: dict[str, pl.Series] = {}
    for label, column in frame.items():
        try:
            values = pl.Series(column)
        except ImportError as error:
            raise InputError("a pandas DataFrame needs pyarrow; install that") from error
        except (TypeError, ValueError):  # it mixes kinds of value, which a CSV file would as text
            values = pl.Series(column.astype("string"))
        if not columns.setdefault(str(label), values).equals(values):
            raise InputError(f"the {name} frame has two different columns named {label}")
    return pl.DataFrame(columns)
