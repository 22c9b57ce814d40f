"""Titles in another language, as xMIND gives them (Iana et al., 2024): nid, title and abstract."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.simulations.data import files
from fednews.simulations.data.files import Place
from fednews.simulations.data.tables.names import ARTICLE_NAMES
from fednews.simulations.data.tables.table import Table

_NAMES = {"id": ["nid", *ARTICLE_NAMES["id"]], "title": ["title"], "abstract": ["abstract"]}


def translated(articles: Articles, source: Path) -> Articles:
    """Return the articles with their titles and abstracts from `source`.

    `source` is one table, or a folder or zip with one language's tables for all splits.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist")
    is_container = source.is_dir() or files.kind(source) == "zip"
    paths = list(files.descendants(files.enter(source))) if is_container else [source]
    tables = [
        p for p in paths if p.is_file() and files.kind(p) in ("parquet", "tsv", "csv", "jsonl")
    ]
    if not tables:
        raise InputError(f"{source} has no table of titles")
    rows = pl.concat((_table(path) for path in tables), how="diagonal")
    rows = rows.filter(pl.col("id").is_in(articles.ids)).unique(["id", "title"])
    extra_titles = len(rows) - rows["id"].n_unique()
    if 100 * extra_titles > len(articles):
        raise InputError(f"{source} has several titles for each article; give one language's files")
    rows = rows.sort("title").unique("id", keep="first")
    rows = pl.DataFrame({"id": articles.ids}).join(rows, "id", how="left", maintain_order="left")
    missing = rows.filter(pl.col("title").is_null())
    if len(missing):
        raise InputError(
            f"{source} has no title for {len(missing):,} articles, such as {missing['id'][0]!r}. "
            "Is it for another size or split of MIND?"
        )
    abstracts = rows["abstract"].fill_null("").to_list() if "abstract" in rows else [""] * len(rows)
    # Entities are marked by their places in the English title.
    details = articles.details
    if details:
        details = replace(details, abstracts=abstracts, entities=[""] * len(rows))
    return replace(articles, titles=rows["title"].to_list(), details=details)


def _table(path: Place) -> pl.DataFrame:
    table = Table([path], _NAMES, max_left_out=0)
    columns = {"id": table.require("id"), "title": table.require("title")}
    rows = table.take({**columns, "abstract": table.find("abstract")}).drop("line").cast(pl.String)
    return rows.with_columns(pl.col("title").fill_null(""))
