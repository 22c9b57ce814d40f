"""A publisher's own log: a table of events and a table of articles."""

import polars as pl

from fednews.shared.catalogue import Articles
from fednews.simulations.data import files
from fednews.simulations.data.building import Format, build_articles
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.events import log_of_events
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import ARTICLE_NAMES, DataOptions
from fednews.simulations.data.tables import Names, as_id, read_table
from fednews.simulations.data.times import parse_times
from fednews.simulations.log import Log

_EVENT_FILES = ("events", "clicks", "interactions")
_EVENT_NAMES = {
    "reader": ["reader", "reader_id", "user_id", "user", "visitor_id"],
    "article": ["article", "article_id", "news_id", "item_id", "item"],
    "time": ["time", "timestamp", "datetime", "event_time", "date"],
    "impression": ["impression", "impression_id"],
    "clicked": ["clicked", "click", "is_click", "is_clicked", "label"],
}
_LABELS = dict.fromkeys(["1", "true", "t", "yes", "y", "click", "clicked"], True)
_LABELS |= dict.fromkeys(["0", "false", "f", "no", "n", "view", "shown", "impression"], False)


def _articles(place: Place, options: DataOptions) -> Articles:
    return build_articles(*_article_table(place, options))


def _log(place: Place, articles: Articles, options: DataOptions) -> Log:
    file = TextFile(files.require(place, "events.csv", *_EVENT_FILES))
    events = _table(file, _EVENT_NAMES, ["reader", "article", "time"], options)
    ids = {"reader", "article", "impression", "clicked"} & {*events.columns}
    time = parse_times(file, events, "time", options.date_order)
    events = events.with_columns(*map(as_id, ids), time=time)
    if "clicked" in events:
        label = pl.col("clicked").str.to_lowercase().replace_strict(_LABELS, default=None)
        file.refuse(events, label.is_null(), "clicked is {clicked!r}, and must be 1 or 0")
        events = events.with_columns(label)
    is_logged = "clicked" in events and not events["clicked"].all()
    published = None if is_logged else _published(place, options)
    return log_of_events(file, events, articles, published)


def _published(place: Place, options: DataOptions) -> pl.DataFrame | None:
    """Only drawn negatives need the articles' times."""
    file, rows = _article_table(place, options)
    if "published" not in rows:
        return None
    return rows.select("id", published=parse_times(file, rows, "published", options.date_order))


def _article_table(place: Place, options: DataOptions) -> tuple[TextFile, pl.DataFrame]:
    """Splits may share one, in the folder above them."""
    path = files.find(place, "articles", "news") or files.find(files.above(place), "articles")
    file = TextFile(path or files.require(place, "articles.csv"))
    names = {**ARTICLE_NAMES, "id": [*ARTICLE_NAMES["id"], "article", "item_id"]}
    if own := options.column_names.get("article"):
        names["id"] = [own, *names["id"]]
    rows = _table(file, names, ["id", "title"], options)
    return file, rows.with_columns(as_id("id"))


def _table(file: TextFile, names: Names, required: list[str], options: DataOptions) -> pl.DataFrame:
    own = {role: [name] for role, name in options.column_names.items() if role in names}
    return read_table(file, {**names, **own}, [*required, *own])


FORMAT = Format(
    _articles, _log, lambda place: bool(files.find(place, *_EVENT_FILES)), has_own_catalogue=True
)
