"""Plista (Kille et al., 2013) and NewsREEL: a JSON message on each line, with numbered fields.

The table reader will not do, because one file mixes views, clicks on recommendations and articles.
"""

import polars as pl

from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.simulations.data import files
from fednews.simulations.data.building import Format, ListedArticles, articles_of_log
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.events import log_of_events
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import DataOptions
from fednews.simulations.data.tables.times import with_times
from fednews.simulations.log import Log

_PATHS = {
    "reader": "$.context.simple['57']",
    "viewed": "$.context.simple['25']",
    "recommended": "$.recs.ints['3'][0]",
    "type": "$.type",
    "time": "$.timestamp",
    "id": "$.id",
    "title": "$.title",
}
_NOBODY = "0"  # as a reader, one who is not known; as an article, a front page


def _articles(place: Place, options: DataOptions) -> ListedArticles:
    """Return the articles that messages create or, if none do, the ids that were read."""
    file, messages = _messages(place, options)
    titled = messages.drop_nulls(["id", "title"]).unique("id", keep="first")
    read = messages.filter(pl.col("article") != _NOBODY).unique("article")
    rows = (
        titled.select("line", "id", "title") if len(titled) else read.select("line", id="article")
    )
    return articles_of_log(file, rows)


def _log(place: Place, articles: Articles, options: DataOptions) -> Log:
    file, rows = _messages(place, options)
    rows = file.leave_out(rows, pl.col("id").is_not_null(), "it describes an article", "unneeded")
    rows = file.leave_out(rows, pl.col("time").is_null(), "it is no message with a timestamp")
    is_request = pl.col("line type") == "recommendation_request"  # it repeats a view
    rows = file.leave_out(rows, is_request, "it asks for recommendations", "unneeded")
    # Both are common in this log, and no sign of a fault.
    unknown = pl.col("reader").fill_null(_NOBODY) == _NOBODY
    rows = file.leave_out(rows, unknown, "the reader is not known", "unneeded")
    unlisted = ~pl.col("article").is_in(articles.ids).fill_null(False)
    rows = file.leave_out(rows, unlisted, "the page is no article that is known", "unneeded")
    events = with_times(file, rows.select("line", "reader", "article", "time"), date_order="auto")
    return log_of_events(file, events, articles)


def _messages(place: Place, options: DataOptions) -> tuple[TextFile, pl.DataFrame]:
    """Return a row for each line of the log's files, with the fields in _PATHS.

    NewsREEL's lines have the message's type before the JSON, and a time after it.
    """
    if not (paths := _log_files(place)):
        raise InputError(f"{place} has no file of Plista's messages")
    file = TextFile(paths[0], options.max_left_out)
    message = pl.col("text").str.extract(r"(\{.*\})")
    fields = {name: message.str.json_path_match(path) for name, path in _PATHS.items()}
    fields["line type"] = pl.col("text").str.extract(r"^(\w+)\t")
    blocks: list[pl.DataFrame] = []
    lines = 0
    for path in paths:
        if blocks:
            file.later_parts.append((lines, path))
        before = lines
        for block in TextFile(path).lines():
            blocks.append(block.lazy().select(pl.col("line") + before, **fields).collect())
            lines = before + max(block["line"].to_list(), default=lines - before)
    is_click = pl.col("type") == "click"
    rows = pl.concat(blocks).with_columns(
        article=pl.when(is_click).then("recommended").otherwise("viewed")
    )
    file.account.files = [path.name for path in paths]
    file.account.rows = len(rows)
    file.account.columns = {"reader": "context.simple.57", "time": "timestamp"}
    file.account.columns["article"] = "context.simple.25, or for a click recs.ints.3"
    return file, rows


def _log_files(place: Place) -> list[Place]:
    found = []
    for file in files.children(place):
        if file.is_file() and files.kind(file) in ("log", "json", "jsonl", "ndjson", "data"):
            with files.open_bytes(file, may_be_xml=True) as raw:
                start = raw.read(10_000)
            if b'"domainid"' in start or (b'"context"' in start and b'"simple"' in start):
                found.append(file)
    return found


FORMAT = Format(
    articles=_articles,
    log=_log,
    is_at=lambda place: bool(_log_files(place)),
    files="Plista's *.log",
    options=("max_left_out",),
)
