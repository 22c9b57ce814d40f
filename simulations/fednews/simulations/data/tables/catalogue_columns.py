"""The columns that only a server's catalogue has: details for apps, and editors' choices."""

import re

import polars as pl

from fednews.simulations.data.account import counted
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.options import CATALOGUE_ROLES
from fednews.simulations.data.tables.sources import LIST, SEPARATOR
from fednews.simulations.data.tables.table import Table, first_item
from fednews.simulations.data.tables.times import parse_times

EXTRA = "extra."  # in front of the name of each column that holds an extra field
_EXTRA_COLUMN = re.compile(r"extra[._: -]+(.+)", re.IGNORECASE)
_GROUPED = r"^[1-9]\d{0,2}([.,]\d{3})+$"


def with_catalogue_columns(table: Table, rows: pl.DataFrame, date_order: str) -> pl.DataFrame:
    """Add a column for each of CATALOGUE_ROLES that the table has, and for each extra field.

    A row whose embargo cannot be read is left out, or it might be published too soon.
    """
    columns = {role: column for role in CATALOGUE_ROLES if (column := table.find(role))}
    for column in table.header:
        if match := _EXTRA_COLUMN.fullmatch(column):
            columns.setdefault(EXTRA + match[1].lower(), column)
    lists = [role for role in columns if role in ("summary", "image") or role.startswith(EXTRA)]
    found = table.take(columns, lists=lists)
    rows = rows.join(found, on="line", maintain_order="left")

    file = table.file
    for role in columns:
        if role == "image":
            rows = rows.with_columns(image=first_item(rows[role]))
        elif role == "popularity":
            rows = with_figures(file, rows)
        elif role in ("embargo", "pinned_until"):
            rows = _with_moments(file, rows, role, date_order)
        else:
            rows = rows.with_columns(_as_text(rows[role]))
    return rows


def with_figures(file: TextFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Read the column `popularity` as numbers of 0 or more. Anything else is missing."""
    given = rows["popularity"]
    texts = given.cast(pl.String).str.normalize("NFKC")
    texts = texts.str.replace_all(r"[\s'’]", "").replace("", None)
    for mark in ",.":
        marked = texts.filter(texts.str.contains(mark, literal=True))
        # The mark sets off thousands if it could do so in every figure that has it.
        if given.dtype == pl.String and len(marked) and marked.str.contains(_GROUPED).all():
            file.account.note(f"in a figure like {marked[0]}, {mark!r} was taken to mark thousands")
            texts = texts.str.replace_all(mark, "", literal=True)
    numbers = texts.str.replace(",", ".").cast(pl.Float64, strict=False)
    figures = pl.select(pl.when(numbers.is_finite() & (numbers >= 0)).then(numbers)).to_series()
    unread = rows.select("line", text=given).filter(figures.is_null() & texts.is_not_null())
    if len(unread):
        example = file.describe(unread.row(0, named=True), "{text!r} is not a number of 0 or more")
        file.account.note(f"{counted(len(unread), 'figure')} counted as missing, such as {example}")
    return rows.with_columns(popularity=figures)


def _with_moments(file: TextFile, rows: pl.DataFrame, role: str, date_order: str) -> pl.DataFrame:
    """Read a column of times, and leave out the rows in which it is filled but cannot be read."""
    times = parse_times(file, rows, role, date_order)
    rows = rows.with_columns(times.alias(role), text=rows[role].cast(pl.String).str.strip_chars())
    is_blank = pl.col("text").str.to_lowercase().is_in(["", "null", "none", "nat", "nan", "n/a"])
    cause = f"the {role} {{text!r}} is not a time like 2024-03-04T15:30:00+01:00"
    return file.leave_out(rows, pl.col(role).is_null() & ~is_blank, cause).drop("text")


def _as_text(values: pl.Series) -> pl.Series:
    """Return a column as text, with commas between the items of a list."""
    if values.dtype.is_nested():
        return values.cast(pl.List(pl.String)).list.join(", ")
    return values.cast(pl.String).str.strip_prefix(LIST).str.replace_all(SEPARATOR, ", ")
