"""From a publisher's table to events: who, which article, when, and whether it was clicked."""

import polars as pl

from fednews.shared.errors import InputError
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.options import DataOptions
from fednews.simulations.data.tables import labels
from fednews.simulations.data.tables.ids import is_placeholder, with_ids, without_anonymous
from fednews.simulations.data.tables.table import Table
from fednews.simulations.data.tables.times import parse_times, with_times

_DAY = 86_400_000  # in milliseconds
_CLOCK = r"(?i)^\s*\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([AP]M)?\s*[\w+:-]*\s*$"


def read_events(table: Table, options: DataOptions, only_clicks: bool = False) -> pl.DataFrame:
    """Return the columns that `log_of_events` takes. `only_clicks` says there is no label."""
    file = table.file
    columns = {role: table.require(role) for role in ("reader", "article")} | _time_columns(table)
    impression = None if only_clicks else table.find("impression")
    label = None if only_clicks else labels.find_label(table)
    events = table.take({**columns, "impression": impression, "clicked": label})
    if label:
        events = labels.with_labels(file, events, options)
    for role in ("reader", "article", "impression"):
        if role in events:
            events = with_ids(file, events, role)
    events = without_anonymous(file, events)
    if impression:
        events = events.with_columns(pl.when(~is_placeholder("impression")).then("impression"))
    if "date" in events:
        # A workbook gives a day as its midnight, and a time of day on a day of its own.
        day = pl.col("date").cast(pl.String).str.replace(r"[ T]00:00:00(\.0+)?$", "")
        time = pl.concat_str(day, _clock(pl.col("time")), separator=" ")
        events = events.with_columns(time=time).drop("date")
    events = with_times(file, events, options.date_order)
    if not only_clicks and len(events) and (not label or events["clicked"].all()):
        labels.require_no_label(table, events)
    return events


def _time_columns(table: Table) -> dict[str, str]:
    """Return the column with whole times, or else those with the date and the time of day."""
    table.require("time")
    named = table.candidates("time")
    days = []
    for column in named:
        content = _time_kind(table, column)
        if content == "times":
            return {"time": column}
        if content == "days":
            days.append(column)
    clocks = [
        column for column in table.header if _time_kind(table, column, only_clocks=True) == "clocks"
    ]
    if table.is_named("time") and named[0] in clocks:
        days = [column for column in table.header if _time_kind(table, column) == "days"]
        clocks = named
    if days and len(clocks) == 1:
        return {"date": days[0], "time": clocks[0]}
    if days and not table.is_named("time"):
        whole = [column for column in table.header if _is_on_the_days(table, column, days[0])]
        if len(whole) + len(clocks) > 1:
            raise InputError(
                f"{table.file.path}: {days[0]!r} has only days, and the time may be in any of "
                f"{', '.join(map(repr, whole + clocks))}; set columns, like time=NAME"
            )
        if whole:
            return {"time": whole[0]}
    if days:
        table.file.account.note("its times are whole days")
        return {"time": days[0]}
    return {"time": named[0]}


def _time_kind(table: Table, column: str, only_clocks: bool = False) -> str | None:
    """Return "times", "days" or "clocks", if most of a column's values are that."""
    if not table.is_plain(column):
        return None
    sample = table.sample(column)
    clocks = sample.select(_clock(pl.col("value")).str.contains(_CLOCK).sum()).item()
    if 2 * clocks > len(sample):
        return "clocks"
    if only_clocks:
        return None
    times = _sample_times(table, sample).drop_nulls()
    if 2 * len(times) <= len(sample):
        return None
    return "times" if (times != times.dt.truncate("1d")).any() else "days"


def _is_on_the_days(table: Table, column: str, days: str) -> bool:
    """Whether a column has the events' times, and not when readers signed up, say."""
    if _time_kind(table, column) != "times":
        return False
    both = table.sample(column).join(table.sample(days), "line", suffix=" of day")
    times = _sample_times(table, both.select("line", "value"))
    midnights = _sample_times(table, both.select("line", value="value of day"))
    is_near = (times.dt.epoch("ms") - midnights.dt.epoch("ms")).is_between(-_DAY, 2 * _DAY)
    return 2 * is_near.sum() > len(both)


def _sample_times(table: Table, sample: pl.DataFrame) -> pl.Series:
    """Parse a sample's times in either date order, which will do to tell days from times."""
    scratch = TextFile(table.file.path)
    times = parse_times(scratch, sample, "value", "day-first")
    if not times.null_count():
        return times
    return times.fill_null(parse_times(scratch, sample, "value", "month-first"))


def _clock(column: pl.Expr) -> pl.Expr:
    """Return a time of day as text, without the day that a workbook puts it on."""
    return column.cast(pl.String).str.replace(r"^1899-12-3[01][ T]", "")
