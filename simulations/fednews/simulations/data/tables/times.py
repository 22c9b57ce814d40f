"""A column of times, as programs and spreadsheets spell them.

polars parses the usual layouts, millions a second. dateutil gets the few that are left.
"""

from datetime import UTC, datetime, timedelta, timezone
from itertools import product

import polars as pl
from dateutil import parser

from fednews.shared.errors import InputError
from fednews.simulations.data.account import counted
from fednews.simulations.data.delimited import TextFile

UNREADABLE = "the time {text!r} is not like 2024-03-04 15:30:00"
# Hours east of Greenwich, for the names that have one meaning. IST, for one, has three.
_ZONES = {
    **dict.fromkeys(["Z", "UT", "UTC", "GMT", "WET"], 0),
    **{"BST": 1, "WEST": 1, "CET": 1, "MEZ": 1, "WAT": 1, "CEST": 2, "MESZ": 2, "EET": 2},
    **{"SAST": 2, "EEST": 3, "MSK": 3, "EAT": 3, "PKT": 5, "ICT": 7, "WIB": 7, "HKT": 8},
    **{"SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5, "AEST": 10, "ACDT": 10.5},
    **{"AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "ART": -3, "AKDT": -8, "AKST": -9},
    **{"HST": -10, "EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7},
    **{"PDT": -7, "PST": -8},
}
_OFFSETS = {
    name: datetime.now(timezone(timedelta(hours=hours))).strftime("%z")
    for name, hours in _ZONES.items()
}
_DATES = ["%Y-%m-%d", "%Y%m%d", "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d %Y"]
_DATES_BY_ORDER = {"day-first": ["%d-%m-%Y", "%d-%m-%y"], "month-first": ["%m-%d-%Y", "%m-%d-%y"]}
_CLOCKS = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", " %H%M%S"]
_BY_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_MONTH = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_ROUNDED = r"^\d(?:[.,]\d{0,5})?[eE]\+\d+$"
# Outside these, a number is more likely a spreadsheet's count of days than seconds since 1970.
_FIRST_SECOND, _LAST_SECOND = 10**8, 5 * 10**9
_FIRST_YEAR, _LAST_YEAR = 1800, 2200
_SAMPLE = 200
_TIME = pl.Datetime("ms")


def with_times(file: TextFile, rows: pl.DataFrame, date_order: str) -> pl.DataFrame:
    """Read the column `time`, and leave out the rows that have none that can be read for sure."""
    times = parse_times(file, rows, "time", date_order)
    if not times.null_count():
        return rows.with_columns(time=times)
    rows = rows.with_columns(text=_text(rows["time"]), time=times)
    rows = file.leave_out(rows, pl.col("text").is_null(), "the event has no time")
    cause = "a spreadsheet has rounded the time to {text!r}; export the file again"
    rows = file.leave_out(rows, pl.col("text").str.contains(_ROUNDED), cause)
    cause = "the time {text!r} is a spreadsheet's count of days; format the column as dates"
    rows = file.leave_out(rows, pl.col("text").str.contains(r"^\d{5}([.,]\d+)?$"), cause)
    return file.leave_out(rows, pl.col("time").is_null(), UNREADABLE).drop("text")


def with_publication_times(
    file: TextFile, rows: pl.DataFrame, date_order: str, refuse_ambiguous: bool = False
) -> pl.DataFrame:
    """Read the column `published`, if there is one. A time that cannot be read is missing."""
    if "published" not in rows:
        return rows
    try:
        times = parse_times(file, rows, "published", date_order)
    except InputError:
        if refuse_ambiguous:
            raise
        file.account.note("it is unclear whether days or months come first; set date_order")
        times = parse_times(file, rows, "published", "unknown")
    texts = rows.select("line", text=_text(rows["published"]))
    unread = texts.filter(times.is_null() & pl.col("text").is_not_null())
    if len(unread):
        example = file.describe(unread.row(0, named=True), UNREADABLE)
        file.account.note(
            f"{counted(len(unread), 'time')} could not be read for sure, and counted as missing, "
            f"such as {example}"
        )
    return rows.with_columns(published=times)


def parse_times(file: TextFile, rows: pl.DataFrame, column: str, date_order: str) -> pl.Series:
    """Return times in UTC, and null for what cannot be read for sure.

    Under "auto" the column as a whole shows the date order, or is refused. Under "unknown", no
    date that needs one is read.
    """
    values = rows[column]
    if values.dtype == pl.Date or isinstance(values.dtype, pl.Datetime):
        return _plausible(values.cast(_TIME).dt.replace_time_zone(None))
    texts = _text(values)
    times = _from_numbers(texts)
    places = (texts.is_not_null() & texts.cast(pl.Float64, strict=False).is_null()).arg_true()
    if len(places):
        spelled = pl.DataFrame({"line": rows["line"], "text": texts})[places]
        spelled = spelled.with_columns(tidy=_tidied(pl.col("text")))
        if date_order == "auto":
            date_order = _date_order(file, spelled)
        times = times.scatter(places, _from_words(spelled["tidy"], date_order))
    return _plausible(times)


def _text(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.strip_chars().replace("", None)


def _plausible(times: pl.Series) -> pl.Series:
    """Return the times, with null for those that cannot be meant.

    Databases write the first moment of 1970, or a year like 1, for no time at all.
    """
    is_real = times.dt.year().is_between(_FIRST_YEAR, _LAST_YEAR) & (times.dt.epoch("ms") != 0)
    return pl.select(pl.when(is_real).then(times)).to_series()


def _from_numbers(texts: pl.Series) -> pl.Series:
    """Read dates like 202403041530, and counts since 1970, in seconds down to nanoseconds."""
    text = pl.col("text")
    number = pl.when(~text.str.contains(_ROUNDED)).then(text.cast(pl.Float64, strict=False))
    readings: list[pl.Expr] = []
    lengths = texts.filter(texts.str.contains(r"^(19|20)\d+$")).str.len_bytes().unique().to_list()
    for digits in _BY_DIGITS.keys() & lengths:
        date = text.str.to_datetime(_BY_DIGITS[digits], time_unit="ms", strict=False)
        readings.append(pl.when(text.str.contains(rf"^(19|20)\d{{{digits - 2}}}$")).then(date))
    hours = _as_past_hours(texts) if lengths == [10] else None
    if hours is not None:
        return hours
    for unit in (1.0, 1e3, 1e6, 1e9):
        fits = number.is_between(_FIRST_SECOND * unit, _LAST_SECOND * unit)
        count = pl.when(fits).then(number * (1000 / unit))
        readings.append(count.round().cast(pl.Int64).cast(_TIME))
    return pl.DataFrame({"text": texts}).lazy().select(pl.coalesce(readings)).collect().to_series()


def _as_past_hours(texts: pl.Series) -> pl.Series | None:
    """Read ten digits as a date and an hour, if that puts all of them in the past.

    As seconds since 1970, 2024030415 would be in the future.
    """
    hours = (texts + "00").str.to_datetime("%Y%m%d%H%M", time_unit="ms", strict=False)
    is_past = hours.dt.year().is_between(2000, datetime.now(UTC).year).all()
    return hours if is_past and hours.null_count() == texts.null_count() else None


def _tidied(text: pl.Expr) -> pl.Expr:
    """Take out what varies and means nothing, so that few layouts are left."""
    text = text.str.to_uppercase().str.replace_all(r"\s+", " ")
    text = text.str.replace_all(r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*[.,]? | \(.*\)$", "")
    text = text.str.replace(r"^(\d{1,4})[/.] ?(\d\d?|[A-Z]{3})[/.] ?(\d{1,4})", "$1-$2-$3")
    text = text.str.replace(r"(\d)(?:T|,| -| AT|, AT) ?(\d\d?:\d\d|\d{6})", "$1 $2")
    text = text.str.replace(r"(:\d\d),(\d)", "$1.$2").str.replace_all(",", "", literal=True)
    text = text.str.replace(r"(?:GMT|UTC)([+-]\d)|([+-]\d{4}) [A-Z]+$", "${1}${2}")
    zone = text.str.extract(r"[\d ]([A-Z]{1,4})$").replace_strict(_OFFSETS, default=None)
    return pl.when(zone.is_null()).then(text).otherwise(text.str.replace(" ?[A-Z]+$", "") + zone)


def _date_order(file: TextFile, spelled: pl.DataFrame) -> str:
    """Tell from a whole column whether days or months come first, or refuse it as unclear."""
    parts = pl.col("tidy").str.extract_groups(r"^(?<a>\d\d?)-(?<b>\d\d?)-(?<year>\d+)")
    dated = spelled.select("line", "text", parts).unnest("tidy").drop_nulls("a")
    dated = dated.with_columns(pl.col("a", "b", "year").cast(pl.Int32, strict=False))
    if not len(dated):
        return "unknown"
    days_first = dated.filter(pl.col("a").is_between(13, 31), pl.col("b") <= 12)
    months_first = dated.filter(pl.col("b").is_between(13, 31), pl.col("a") <= 12)
    fewer, more = sorted([days_first, months_first], key=len)
    advice = "put the year first, or set date_order"
    if not len(more):
        cause = f"in {{text!r}}, day and month are ambiguous; {advice}"
        file.refuse(dated, pl.col("a") != pl.col("b"), cause)
        return "day-first"
    if len(fewer) > len(more) / 20:  # any fewer are only bad rows
        cause = "{text!r} has day and month in another order than {other!r}"
        file.refuse(fewer.with_columns(other=pl.lit(more["text"][0])), pl.lit(True), cause)
    order = "day-first" if more is days_first else "month-first"
    if order == "day-first":
        days_vary_less = dated["a"].n_unique() < dated["year"].n_unique()
        may_be_year = pl.col("text").str.contains(r"^\d\d-") | pl.lit(days_vary_less)
        cause = f"in {{text!r}}, the year may come first or last; {advice}"
        file.refuse(dated, (pl.col("year") <= 31) & may_be_year, cause)
    file.account.note(f"dates were read as {order}")
    return order


def _from_words(texts: pl.Series, date_order: str) -> pl.Series:
    """Parse times that are not plain numbers, in whichever layouts they have."""
    times = pl.Series([None] * len(texts), dtype=_TIME)
    layouts = _layouts(date_order)
    # Each pass tries the layouts on a sample of what is left, and the best one on all of it.
    while times.null_count():
        places = times.is_null().arg_true()
        left = texts.gather(places)
        sample = left.gather_every(len(left) // _SAMPLE + 1)
        best = _best_layout(sample, layouts)
        if best is None:
            return times.scatter(places, _by_dateutil(left))
        times = times.scatter(places, _in_layout(left, best))
    return times


def _layouts(date_order: str) -> list[str]:
    """Return every date with every clock. Only a clock may be followed by a zone."""
    dates = [*_DATES, *_DATES_BY_ORDER.get(date_order, [])]
    layouts = []
    for date, clock in product(dates, _CLOCKS):
        layouts.append(date + clock)
        if clock:
            layouts.append(f"{date}{clock}%#z")
    return layouts


def _best_layout(texts: pl.Series, layouts: list[str]) -> str | None:
    """Return the first layout that reads the most texts, or None if none reads any."""
    best = None
    most = 0
    for layout in layouts:
        count = _in_layout(texts, layout).count()
        if count > most:
            best = layout
            most = count
        if most == len(texts):
            break
    return best


def _in_layout(texts: pl.Series, layout: str) -> pl.Series:
    times = texts.str.to_datetime(layout, time_unit="ms", time_zone="UTC", strict=False)
    return _plausible(times.dt.replace_time_zone(None))


def _by_dateutil(texts: pl.Series) -> pl.Series:
    """Parse the texts that have a whole year and an unmistakable day, one by one.

    dateutil gets no others, because it would guess at anything.
    """
    has_month = texts.str.contains(rf"\b(?:{_MONTH})") & texts.str.contains(r"(^| )(19|20)\d\d\b")
    distinct = texts.filter(has_month | texts.str.contains(r"^\d{4}-\d\d?-\d\d?\b")).unique()
    found = {text: _one_time(text) for text in distinct}
    return pl.Series([found.get(text) for text in texts], dtype=_TIME)


def _one_time(text: str) -> datetime | None:
    """Parse one time into UTC, unless its date is not whole or its zone is not known."""

    def offset(name: str | None, seconds: int | None) -> int | None:
        if name and seconds is None:
            raise ValueError(f"the zone {name} is not known")
        return seconds

    try:
        # What the text leaves out is taken from the default, and so differs between the two.
        one, other = (
            parser.parse(text[:100], default=datetime(year, month, month), tzinfos=offset)
            for year, month in [(2000, 1), (2004, 3)]
        )
        moment = one.astimezone(UTC).replace(tzinfo=None) if one.tzinfo else one
    except (ValueError, ArithmeticError):
        return None
    return moment if one == other else None
