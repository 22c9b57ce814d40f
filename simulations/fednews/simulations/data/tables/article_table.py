"""From a publisher's table to articles: their ids, texts, times and vectors."""

import polars as pl

from fednews.simulations.data.options import NONE, DataOptions
from fednews.simulations.data.tables.ids import with_ids
from fednews.simulations.data.tables.names import plain
from fednews.simulations.data.tables.table import Table, first_item
from fednews.simulations.data.vectors import as_vectors, vector_column


def read_articles(
    table: Table, columns: dict[str, str | None], options: DataOptions
) -> pl.DataFrame:
    """Return these columns, and `category`, `published` as text and `vector` if there are any.

    `row` is each one's place in the table, counted from 0.
    """
    file = table.file
    category = table.find("category")
    vector = None
    if options.vectors != NONE and not options.vector_file:
        vector = vector_column(table, options.vectors)
    others = {"category": category, "published": table.find("published"), "vector": vector}
    rows = table.take(columns | others, lists=["category", "vector"])
    rows = rows.with_columns(row=table.lines().search_sorted(rows["line"]))
    if "id" in rows:
        rows = with_ids(file, rows, "id")
    if category:
        is_plural = plain(category).endswith("s")
        rows = rows.with_columns(category=first_item(rows["category"], several=is_plural))
    if vector:
        rows = as_vectors(file, rows)
    return rows
