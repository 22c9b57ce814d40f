"""Writing articles and impressions in MIND's format."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.vector_file import NamedVectors
from fednews.simulations.log import Log
from fednews.simulations.mind import ENTITY_VECTORS


def write_articles(articles: Articles, folder: Path, with_vectors: bool) -> None:
    """Make `folder`, with news.tsv and, if asked and there are any, the entities' vectors."""
    if spaced := [id_ for id_ in articles.ids if len(id_.split()) > 1]:
        raise InputError(f"MIND's format cannot hold the id {spaced[0]!r}, which has a space")
    details = articles.details
    blank = [""] * len(articles)
    rows = pl.DataFrame(
        {
            "id": articles.ids,
            "category": articles.categories,
            "subcategory": details.subcategories if details else blank,
            "title": articles.titles,
            "abstract": details.abstracts if details else blank,
            "link": blank,
            "title entities": details.entities if details else blank,
            "abstract entities": ["[]"] * len(articles),
        }
    )
    folder.mkdir(parents=True)
    append(rows.select(pl.all().str.replace_all(r"[\t\r\n]", " ")), folder / "news.tsv")
    vectors = details.entity_vectors() if with_vectors and details else None
    if vectors:
        write_vectors(vectors, folder)


def write_vectors(vectors: NamedVectors, folder: Path) -> None:
    """Write entities' vectors into `folder`, as MIND's entity_embedding.vec."""
    rows, table = vectors
    lines = (
        f"{name}\t" + "".join(f"{value:.6f}\t" for value in table[row])
        for name, row in rows.items()
    )
    (folder / ENTITY_VECTORS).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_log(log: Log, folder: Path) -> None:
    """Write a labelled log's impressions into `folder`, as behaviors.tsv."""
    ids = pl.Series(log.articles.ids)
    readers = pl.Series(log.reader_ids)
    for part in np.array_split(np.arange(len(log)), len(log) // 50_000 + 1):
        history, _ = log.history.places(part)
        shown, _ = log.candidates.places(part)
        candidates = labelled(ids.gather(log.candidates.values[shown]), log.labels[shown])
        columns = {
            "impression": pl.Series(log.impression_ids[part]),
            "reader": readers.gather(log.reader[part]),
            "time": times(log.time[part]),
            "history": joined(ids.gather(log.history.values[history]), log.history.lengths[part]),
            "candidates": joined(candidates, log.candidates.lengths[part]),
        }
        append(pl.DataFrame(columns), folder / "behaviors.tsv")


def times(moments: NDArray[np.datetime64]) -> pl.Series:
    """Spell times as MIND does, like 3/4/2024 1:05:00 PM."""
    return pl.Series(moments).dt.strftime("%-m/%-d/%Y %-I:%M:%S %p")


def labelled(ids: pl.Series, clicked: NDArray[np.bool_]) -> pl.Series:
    """End each id in -1 if it was clicked, and in -0 if not."""
    return ids + pl.Series(["-0", "-1"]).gather(clicked.astype(np.int64))


def joined(words: pl.Series, lengths: NDArray[np.integer]) -> pl.Series:
    """Join each run of words with spaces."""
    runs = np.arange(len(lengths))
    groups = pl.DataFrame({"run": np.repeat(runs, lengths), "text": words}).group_by("run")
    texts = groups.agg(pl.col("text").str.join(" "))
    every = pl.DataFrame({"run": runs}).join(texts, "run", how="left", maintain_order="left")
    return every["text"].fill_null("")


def append(rows: pl.DataFrame, path: Path) -> None:
    """Add rows to a file, separated by tabs, with no header and no quotes."""
    with path.open("ab") as file:
        rows.write_csv(file, separator="\t", include_header=False, quote_style="never")
