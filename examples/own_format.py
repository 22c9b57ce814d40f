"""A format of your own: fednews simulate --format examples/own_format.py:FORMAT ..."""

import polars as pl

from fednews.simulations.data import (
    Articles,
    DataOptions,
    Format,
    Log,
    Place,
    TextFile,
    build_articles,
    log_of_events,
)


def visits(split: Place) -> tuple[TextFile, pl.DataFrame]:
    """Each line is like: 1709557509 U1 N7 The rest is the headline."""
    file = TextFile(split / "visits.log")
    fields = pl.col("text").str.splitn(" ", 4)
    named = fields.struct.rename_fields(["time", "reader", "article", "title"])
    return file, pl.concat(file.lines()).with_columns(named).unnest("text")


def articles(split: Place, options: DataOptions) -> Articles:
    """Return the articles that the visits name."""
    file, rows = visits(split)
    return build_articles(file, rows.rename({"article": "id"}))


def log(split: Place, articles: Articles, options: DataOptions) -> Log:
    """Return the visits as clicks. Negatives are drawn for them."""
    file, rows = visits(split)
    time = pl.from_epoch(pl.col("time").cast(pl.Int64))
    return log_of_events(file, rows.with_columns(time), articles)


FORMAT = Format(articles, log)
