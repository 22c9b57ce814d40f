"""EB-NeRD (Kruse et al., 2024): behaviors and history in each split, and articles above them."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from fednews.shared.catalogue import Articles
from fednews.simulations.data import files
from fednews.simulations.data.building import Format, build_articles, build_log
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.events import HISTORY
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import DataOptions
from fednews.simulations.data.tables.table import Table
from fednews.simulations.data.tables.times import with_times
from fednews.simulations.log import Log

_ARTICLES = {
    "id": "article_id",
    "title": "title",
    "category": "category_str",
    "abstract": "subtitle",
}
_HISTORY = {"reader": "user_id", "history": "article_id_fixed"}
_BEHAVIORS = {
    "impression": "impression_id",
    "reader": "user_id",
    "time": "impression_time",
    "candidates": "article_ids_inview",
    "clicks": "article_ids_clicked",  # not in the test split
}


def _articles(place: Place, _: DataOptions) -> Articles:
    path = files.find(place, "articles") or files.require(files.above(place), "articles.parquet")
    return build_articles(*_read(path, _ARTICLES))


def _log(place: Place, articles: Articles, _: DataOptions) -> Log:
    file, rows = _read(files.require(place, "behaviors.parquet"), _BEHAVIORS)
    history_file, histories = _read(files.require(place, "history.parquet"), _HISTORY)
    histories = histories.select("reader", pl.col("history").list.tail(HISTORY)).unique("reader")
    rows = with_times(file, rows, date_order="auto")
    log = build_log(file, articles, _blocks(rows, histories))
    return replace(log, accounts=(file.account, history_file.account))


def _blocks(rows: pl.DataFrame, histories: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the blocks that `build_log` takes, with each impression's history and labels."""
    for block in rows.iter_slices(50_000):
        block = block.join(histories, "reader", how="left", maintain_order="left")
        if "clicks" in block:
            shown = block.select("line", "candidates", "clicks").explode("candidates")
            is_click = pl.col("candidates").is_in("clicks").fill_null(False)
            labels = shown.group_by("line", maintain_order=True).agg(clicked=is_click)
            block = block.with_columns(labels["clicked"])
        lists = pl.col("history", "candidates").cast(pl.List(pl.String))
        yield block.with_columns(pl.col("reader").cast(pl.String), lists)


def _read(path: Place, columns: dict[str, str]) -> tuple[TextFile, pl.DataFrame]:
    table = Table([path], {role: [name] for role, name in columns.items()}, max_left_out=0)
    optional = ("clicks", "abstract")
    found = {
        role: table.find(role) if role in optional else table.require(role) for role in columns
    }
    return table.file, table.take(found, lists=["history", "candidates", "clicks"])


FORMAT = Format(
    articles=_articles,
    log=_log,
    is_at=lambda place: bool(files.find(place, "behaviors", suffixes=("parquet",))),
    has_own_catalogue=True,
    files="EB-NeRD's behaviors.parquet",
    options=(),
    prediction_file="predictions.txt",
)
