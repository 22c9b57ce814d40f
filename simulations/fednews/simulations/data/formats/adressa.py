"""Adressa (Gulla et al., 2017): a file of page views for each day, as JSON Lines."""

import re

import polars as pl

from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.simulations.data import files
from fednews.simulations.data.building import Format, ListedArticles, articles_of_log
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.events import log_of_events
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import DataOptions
from fednews.simulations.data.tables.table import Table
from fednews.simulations.data.tables.times import with_publication_times, with_times
from fednews.simulations.log import Log

_KEYS = {
    "reader": "userId",
    "article": "id",
    "time": "time",
    "title": "title",
    "category": "category1",
    "published": "publishtime",
}


def _articles(place: Place, options: DataOptions) -> ListedArticles:
    """Return the articles that the views name. Of a headline that was edited, the first is kept."""
    file, views = _views(place, options)
    views = with_publication_times(file, views, date_order="auto")
    views = views.with_columns(pl.col("published").min().over("article")).drop_nulls("title")
    rows = views.sort("time", "title").unique("article", keep="first")
    # Like nyheter|trondheim.
    kinds = pl.col("category").str.splitn("|", 2).struct.rename_fields(["category", "subcategory"])
    rows = rows.select("line", "title", "published", id="article", kinds=kinds).unnest("kinds")
    return articles_of_log(file, rows)


def _log(place: Place, articles: Articles, options: DataOptions) -> Log:
    file, views = _views(place, options)
    untitled = ~pl.col("article").is_in(articles.ids)
    views = file.leave_out(views, untitled, "the page has no title", "unneeded")
    return log_of_events(file, views, articles)


def _views(place: Place, options: DataOptions) -> tuple[TextFile, pl.DataFrame]:
    if not (days := _days(place)):
        raise InputError(f"{place} has no page views, in files named like 20170101")
    names = {role: [key] for role, key in _KEYS.items()}
    table = Table(days, names, max_left_out=options.max_left_out, header=list(_KEYS.values()))
    views = table.take(_KEYS)
    views = table.file.leave_out(
        views, pl.col("article").is_null(), "it is a front page", "unneeded"
    )
    return table.file, with_times(table.file, views, date_order="auto")


def _days(place: Place) -> list[Place]:
    pattern = r"20\d{6}(\.jsonl?)?(\.gz)?"
    return [f for f in files.children(place) if re.fullmatch(pattern, f.name) and f.is_file()]


FORMAT = Format(
    articles=_articles,
    log=_log,
    is_at=lambda place: bool(_days(place)),
    files="Adressa's days, like 20170101",
    options=("max_left_out",),
)
