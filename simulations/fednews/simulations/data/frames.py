"""A log that is given as DataFrames, which is read as a publisher's tables are."""

import hashlib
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
        yield Source(Path(folder), f"DataFrames {digest.hexdigest()[:16]}")


def _as_polars(name: str, frame: DataFrame) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        return frame.rechunk()
    try:
        return pl.from_pandas(frame, include_index=any(frame.index.names))
    except (AttributeError, TypeError, ValueError, ImportError) as error:
        raise InputError(
            f"cannot read the {name} as a polars or pandas DataFrame: {error}"
        ) from error
