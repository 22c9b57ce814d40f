"""Which column says whether an article was clicked, and what its values mean.

To take a log of shown articles for one of clicks would give results that look fine and mean
nothing. So where a column may be the label and its meaning is unclear, the log is refused.
"""

import re

import polars as pl

from fednews.shared.errors import InputError
from fednews.simulations.data.account import listed
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.options import DataOptions
from fednews.simulations.data.tables.ids import as_id
from fednews.simulations.data.tables.names import EVENT_KIND_NAMES, LABEL_NAMES, matching, plain
from fednews.simulations.data.tables.table import Table

EMPTY = "empty"
MAX_VALUES = 50  # a column with more is no label
_YES = {"1", "true", "t", "yes", "y", "wahr", "vrai", "ja"}
_NO = {"0", "-1", "false", "f", "no", "n", "falsch", "faux", "nein"}
_NOT_CLICKED = r"(^| )(no|not|non|un) ?click|^(skip|skipped|ignore|ignored)$"
_CLICKED = r"click|(^| )(tap|tapped|open|opened|read)$|^select (content|item)$"
_SHOWN = r"impression|^(imp|impr)$|(^| )(show|shown|display|displayed|exposure|served|seen)$"
# A view is of the article's own page in some logs, and of its teaser in others.
_VIEW = r"^(view|viewed)$"
_PAGE_VIEW = r"^(page|article|screen) ?view(ed)?$"
_LABEL_LIKE = r"click|label|target|action|event|interact|engag|convert|conversion|outcome|feedback"
_LABEL_LIKE += r"|respon|reward|rating|tapped|opened|shown|^(y|read|isread|seen|viewed|status)$"
_ADVICE = (
    "If it is the label, set columns to clicked=NAME, with click_labels and shown_labels for its "
    "values. If every row is a click, set columns to clicked=none"
)


def find_label(table: Table) -> str | None:
    """Return the column that is the label: by the user's word, its name, or its values."""
    if table.is_named("clicked"):
        return table.find("clicked")
    if named := matching(table.header, LABEL_NAMES):
        return named[0]
    for column in matching(table.header, EVENT_KIND_NAMES):
        if any(map(_says_what_happened, _few_values(table, column))):
            return column
    return None


def with_labels(file: TextFile, events: pl.DataFrame, options: DataOptions) -> pl.DataFrame:
    """Turn the column `clicked` into true and false. A row whose label is neither is left out."""
    events = events.with_columns(label=_spelled("clicked"))
    values = events["label"].unique().sort().head(10_000).to_list()
    column = file.account.columns["clicked"]
    meanings = _usual_meanings(values, is_count="click" in plain(column))
    is_explained = bool(options.click_labels and options.shown_labels)
    if is_explained:
        meanings = {}
    for labels, is_click in [(options.shown_labels, False), (options.click_labels, True)]:
        meanings |= {each.strip().lower(): is_click for each in labels.split(",") if each.strip()}
    for words, is_click in [("a click", True), ("shown", False)]:
        found = [value for value in values if meanings.get(value) is is_click]
        if found:
            file.account.note(f"in {listed([column])}, taken as {words}: {listed(found)}")
    meaning = pl.col("label").replace_strict(meanings, default=None, return_dtype=pl.Boolean)
    events = events.with_columns(clicked=meaning, column=pl.lit(column))
    cause = "the label in {column!r} is {label!r}, which is neither a click nor shown"
    unknown = pl.col("clicked").is_null()
    if is_explained:
        events = file.leave_out(events, unknown, cause, "unneeded")
    else:
        events = file.leave_out(events, unknown, f"{cause} (see click_labels and shown_labels)")
    return events.drop("label", "column")


def require_no_label(table: Table, events: pl.DataFrame) -> None:
    """Before a log is taken as clicks alone, make sure that no unused column could be its label."""
    if table.is_named("clicked"):
        return
    together = ["reader", "impression" if "impression" in events else "time"]
    is_in_lists = events.select((pl.len().over(together) > 2).mean() > 0.5).item()
    has_clock = (events["time"] != events["time"].dt.truncate("1d")).any()
    lines = table.lines()
    for column in table.file.account.unused_columns:
        if not table.is_plain(column):
            continue
        cells = pl.DataFrame({"line": lines, "value": table.values(column)})
        cells = events.join(cells.with_columns(value=_spelled("value")), "line")
        values = cells["value"].unique().sort().head(MAX_VALUES + 1).to_list()
        # What never varies for a reader, such as being a subscriber, is no label. Nor is what
        # never varies for an article, unless each has only the one row.
        if len(values) < 2 or any(_follows_from(cells, role) for role in ("reader", "article")):
            continue
        is_few = len(values) <= MAX_VALUES
        could_be = (
            set(values) <= _YES | _NO | {EMPTY}
            or (is_few and any(map(_says_what_happened, values)))
            or (bool(re.search(_LABEL_LIKE, plain(column))) and _is_label_like(cells, values))
            or (is_in_lists and has_clock and _marks_a_few(cells, together))
        )
        if could_be:
            raise InputError(
                f"{table.file.path} has no label that is known, but its column {column!r} could "
                f"be one, with values like {listed(map(repr, values[:4]))}. {_ADVICE}"
            )


def _spelled(column: str) -> pl.Expr:
    """Return a column's values as text in lower case, with EMPTY for a blank."""
    return as_id(column).str.to_lowercase().fill_null(EMPTY)


def _few_values(table: Table, column: str) -> list[str]:
    """Return a column's distinct values, or none if it has too many to be a label."""
    if not table.is_plain(column):
        return []
    values = table.values(column).unique().to_frame("value").select(_spelled("value")).to_series()
    return values.to_list() if len(values) <= MAX_VALUES else []


def _matches(pattern: str, value: str) -> bool:
    return bool(re.search(pattern, re.sub(r"[\W_]+", " ", value)))


def _says_what_happened(value: str) -> bool:
    return _matches("|".join([_CLICKED, _SHOWN, _VIEW, _PAGE_VIEW]), value)


def _usual_meanings(values: list[str], is_count: bool) -> dict[str, bool]:
    """Return whether each value means a click, for those whose meaning is clear.

    `is_count` says that the column may count clicks.
    """
    meanings = {}
    for value in values:
        if value in _NO or _matches(_NOT_CLICKED, value):
            meanings[value] = False
        elif value in _YES or _matches(_CLICKED, value) or (is_count and value.isdecimal()):
            meanings[value] = True
        elif _matches(_SHOWN, value):
            meanings[value] = False
    has_clicks = any(meanings.values())
    has_shown = not all(meanings.values())
    for value in values:
        if _matches(_VIEW, value) and has_clicks and not has_shown:
            meanings[value] = False
        elif _matches(_VIEW, value) and not (meanings or is_count):
            meanings[value] = True  # nothing else happens, so these are page views
        elif _matches(_PAGE_VIEW, value) and not has_clicks:
            meanings[value] = True
    return meanings


def _follows_from(cells: pl.DataFrame, role: str) -> bool:
    """Whether rows with one reader, or one article, always have one value, and there are many."""
    groups = cells.group_by(role).agg(kinds=pl.col("value").n_unique())
    return 2 * len(groups) <= len(cells) and groups["kinds"].max() == 1


def _is_label_like(cells: pl.DataFrame, values: list[str]) -> bool:
    """Whether a column's values are spread as a label's are.

    It has a few values that repeat, or is filled in for some rows only, as a click's time is.
    """
    repeats = len(values) <= min(MAX_VALUES, max(2, len(cells) / 2))
    return repeats or bool((cells["value"] == EMPTY).any())


def _marks_a_few(cells: pl.DataFrame, together: list[str]) -> bool:
    """Whether most rows have one value, and the others are among them in the same lists."""
    usual = cells["value"].mode().sort()[0]
    lists = cells.group_by(together).agg(kinds=(pl.col("value") == usual).n_unique())
    return 2 * (cells["value"] == usual).sum() >= len(cells) and bool((lists["kinds"] > 1).any())
