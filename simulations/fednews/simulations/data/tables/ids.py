"""Columns of ids, as databases, pandas and spreadsheets leave them."""

import polars as pl

from fednews.shared.errors import InputError
from fednews.simulations.data.delimited import TextFile

# What exports have for a reader who is not known, in lower case.
_NOBODY = r"""
    null (null) <null> none (none) nil nan na n/a #n/a <na> \n undefined unknown (unknown)
    anonymous (anonymous) anon guest - -- ? -1 false not_set notset missing
""".split()
_NOBODY += ["(not set)", "not set", "(not provided)", "not available", "[object object]"]
_ZERO_UUID = r"^\{?0{8}[0-]*\}?$"
_EXPONENT = r"^\d(?:[.,]\d+)?[eE]\+\d+$"
_EXACT_BELOW: dict[pl.DataType, int] = {pl.Float32(): 2**24, pl.Float64(): 2**53}
_ADVICE = "export the file again, or keep that column as text"


def as_id(column: str) -> pl.Expr:
    """Return ids as text. pandas writes 12 as 12.0 in a column that has an empty cell."""
    text = pl.col(column).cast(pl.String).str.strip_chars().str.normalize().replace("", None)
    return text.str.replace(r"^(-?\d+)\.0+$", "$1")


def with_ids(file: TextFile, rows: pl.DataFrame, role: str) -> pl.DataFrame:
    """Turn a column into ids, without those that have lost digits and so may have merged."""
    dtype = rows[role].dtype
    if dtype.is_integer():
        return rows.with_columns(pl.col(role).cast(pl.String))
    if dtype in _EXACT_BELOW:
        rows = rows.with_columns(pl.col(role).fill_nan(None))
        cause = f"the {role} {{{role}}} is a {dtype}, too large to keep all its digits; {_ADVICE}"
        file.refuse(rows, pl.col(role).abs() >= _EXACT_BELOW[dtype], cause)
    rows = rows.with_columns(as_id(role))
    # A spreadsheet keeps 15 digits, and fills a longer number up with zeros.
    long = rows[role].filter(rows[role].str.contains(r"^[1-9]\d{15,}$")).unique()
    if len(long) >= 8 and long.str.contains(r"^\d{15}0+$").all():
        raise InputError(
            f"{file.path}: a spreadsheet has rounded the {role} to 15 digits, as in "
            f"{long.min()!r}; {_ADVICE}"
        )
    cause = f"a spreadsheet has rounded the {role} to {{{role}!r}}; {_ADVICE}"
    return file.leave_out(rows, pl.col(role).str.contains(_EXPONENT), cause)


def is_placeholder(column: str) -> pl.Expr:
    """Whether an id only says that there is none."""
    text = pl.col(column)
    return text.is_null() | text.str.to_lowercase().is_in(_NOBODY) | text.str.contains(_ZERO_UUID)


def without_anonymous(file: TextFile, events: pl.DataFrame) -> pl.DataFrame:
    """Leave out the events of no known reader, which would else be one reader with all clicks."""
    nobody = is_placeholder("reader")
    # 0 is the first reader of some logs, and everyone who is not logged in in others.
    zeros = int((events["reader"] == "0").sum())
    if zeros >= 10:
        events_of_others = events["reader"].filter(events["reader"] != "0").unique_counts()
        if zeros > 5 * max(events_of_others.to_list(), default=0):
            nobody |= pl.col("reader") == "0"
    rows = events.with_columns(shown=pl.col("reader").fill_null(""))
    rows = file.leave_out(rows, nobody, "the event has no reader, only {shown!r}", "anonymous")
    return rows.drop("shown")
