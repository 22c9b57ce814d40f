"""Article vectors of the user's own, from a column or from an .npy file."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.shared.errors import InputError
from fednews.shared.vector_file import MAX_WIDTH
from fednews.simulations.data import files
from fednews.simulations.data.account import Account
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.files import Place
from fednews.simulations.data.tables.ids import with_ids
from fednews.simulations.data.tables.names import ARTICLE_NAMES, matching, plain
from fednews.simulations.data.tables.table import Table

FROM_PICKLE = (
    "A pickle can run code, so it is never read. If you trust it, save its vectors with "
    "numpy.save('vectors.npy', pickle.load(open(FILE, 'rb')))"
)
_COLUMN_NAME = r"(vectors?|embeddings?|^emb|^vec)$"
_FILE_NAME = r"(vector|embedding|^articles?\b).*\.npy$"


def vector_column(table: Table, name: str | None) -> str | None:
    """Return the column that the user has named, or else the one whose name says vectors."""
    if name:
        if not (named := matching(table.header, [name])):
            raise InputError(f"vectors is {name!r}, and {table.file.path} has no such column")
        return named[0]
    found = [column for column in table.header if re.search(_COLUMN_NAME, plain(column))]
    if len(found) > 1:
        raise InputError(
            f"{table.file.path} has vectors in {' and '.join(map(repr, found))}; "
            "set vectors to one of them, or to none"
        )
    return next(iter(found), None)


def vector_file_in(folder: Place) -> Place | None:
    """Return the folder's .npy file of vectors, if it has one."""
    found = [each for each in files.children(folder) if re.search(_FILE_NAME, each.name.lower())]
    if len(found) > 1:
        names = " and ".join(each.name for each in found)
        raise InputError(f"{folder} has vectors in {names}; set vectors to one of them, or to none")
    return next(iter(found), None)


def as_vectors(file: TextFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Turn the column `vector` into arrays of one length, and leave out the rows that lack one."""
    vector = pl.col("vector")
    if not rows["vector"].dtype.is_nested():  # a list that was written as text
        vector = vector.cast(pl.String).str.extract_all(r"[^\s,;\[\]{}\x00\x1f]+")
    rows = rows.with_columns(vector.cast(pl.List(pl.Float32), strict=False))
    lengths = rows["vector"].list.len()
    usual = lengths.filter(lengths > 0).mode().sort()
    width = usual[0] if len(usual) else 0
    if not 1 < width <= MAX_WIDTH:
        raise InputError(
            f"{file.path}: a vector must be a list of 2 to {MAX_WIDTH:,} numbers; "
            "to do without them, set vectors to none"
        )
    values = pl.col("vector").list
    are_finite = values.eval(pl.element().is_finite().fill_null(False)).list.all()
    is_whole = (values.len() == width) & are_finite
    cause = f"the article has no vector of {width} finite numbers"
    rows = file.leave_out(rows, ~is_whole.fill_null(False), cause)
    return rows.with_columns(pl.col("vector").list.to_array(width))


def vectors_from(
    source: Place, ids: Sequence[str], rows: NDArray[np.integer] | None, table_rows: int
) -> tuple[NDArray[np.float32], Account]:
    """Return these articles' vectors. `rows` are their places among a table's `table_rows`."""
    if files.kind(source) in ("pickle", "pkl"):
        raise InputError(f"{source}: {FROM_PICKLE}")
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if files.kind(source) == "zip":
        inside = files.descendants(files.enter(source))
        usable = [each for each in inside if files.kind(each) in ("parquet", "npy")]
        if len(usable) != 1:
            raise InputError(f"{source} must hold one Parquet or .npy file, not {len(usable)}")
        source = usable[0]
    if files.kind(source) == "npy":
        return _from_matrix(source, ids, rows, table_rows)
    return _from_table(source, ids)


def _from_table(source: Place, ids: Sequence[str]) -> tuple[NDArray[np.float32], Account]:
    """Look the articles up in a table that has ids and vectors."""
    table = Table([source], {"id": ARTICLE_NAMES["id"]})
    lists = [column for column in table.header if table.dtype(column).is_nested()]
    column = lists[0] if len(lists) == 1 else vector_column(table, name=None)
    if not column:
        raise InputError(f"{source} must have one column of vectors, beside the id")
    rows = table.take({"id": table.require("id"), "vector": column}, lists=["vector"])
    rows = with_ids(table.file, rows, "id").filter(pl.col("id").is_in(ids))
    if len(rows):
        rows = as_vectors(table.file, rows.unique("id", keep="first", maintain_order=True))
    rows = pl.DataFrame({"id": ids}).join(rows, "id", how="left", maintain_order="left")
    missing = rows.filter(pl.col("vector").is_null())
    if len(missing):
        raise InputError(
            f"{source} has no vector for {len(missing):,} articles, such as {missing['id'][0]!r}"
        )
    return rows["vector"].to_numpy(writable=True), table.file.account


def _from_matrix(
    source: Place, ids: Sequence[str], rows: NDArray[np.integer] | None, table_rows: int
) -> tuple[NDArray[np.float32], Account]:
    """Take the articles' rows of an .npy file, by the table's order or else by their ids."""
    matrix = _matrix(source)
    account = Account([source.name], len(matrix))
    numbers = pl.Series(ids).cast(pl.UInt32, strict=False)
    if rows is not None and len(matrix) == table_rows:
        account.note("its rows were taken to follow those of the table of articles")
    elif not numbers.null_count() and (numbers < len(matrix)).all():
        account.note("an article's id was taken as the number of its row, from 0")
        rows = numbers.to_numpy()
    else:
        raise InputError(
            f"{source} has {len(matrix):,} vectors. It needs one for each of the {table_rows:,} "
            "rows of the table of articles, in their order, or ids that number its rows. "
            "A Parquet file with ids and vectors serves too"
        )
    with np.errstate(over="ignore"):
        vectors = np.array(matrix[rows], np.float32)
    wrong = np.flatnonzero(~np.isfinite(vectors).all(1))
    if len(wrong):
        raise InputError(f"{source}: the vector of {ids[wrong[0]]!r} is not finite")
    return vectors, account


def _matrix(source: Place) -> NDArray[np.floating]:
    try:
        if isinstance(source, Path):
            matrix = np.load(source, mmap_mode="r", allow_pickle=False)
        else:
            with files.open_bytes(source) as raw:
                matrix = np.load(io.BytesIO(raw.read()), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{source} is not a whole .npy file of numbers. {FROM_PICKLE}") from error
    is_matrix = isinstance(matrix, np.ndarray) and matrix.ndim == 2 and matrix.dtype.kind in "fiu"
    if not (is_matrix and 1 < matrix.shape[1] <= MAX_WIDTH):
        raise InputError(f"{source} must have a row of 2 to {MAX_WIDTH:,} numbers for each article")
    return np.asarray(matrix)
