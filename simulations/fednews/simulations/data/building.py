"""From tables to a catalogue and a log, with the checks that every format shares."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from fednews.shared.catalogue import Articles, Details
from fednews.shared.errors import InputError
from fednews.shared.vector_file import NamedVectors
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import DataOptions
from fednews.simulations.log import Log, Ragged

MAX_ARTICLES, MAX_HISTORY, MAX_CANDIDATES = 5_000_000, 100_000, 10_000
_TEXTS = ("category", "title", "subcategory", "abstract", "entities")


@dataclass(frozen=True)
class Format:
    """How to read one split, which is a folder or a folder in a zip."""

    articles: Callable[[Place, DataOptions], Articles]
    log: Callable[[Place, Articles, DataOptions], Log]
    is_at: Callable[[Place], bool] = lambda _: False
    # Whether the articles are listed apart from the log. If not, ε is conditional on them.
    has_own_catalogue: bool = False


def build_articles(
    file: TextFile, rows: pl.DataFrame, vectors: Callable[[], NamedVectors | None] = lambda: None
) -> Articles:
    """`rows` has `line`, `id` and `title`, and may have the other texts."""
    if len(rows) > MAX_ARTICLES:
        raise InputError(f"{file.path} has over {MAX_ARTICLES:,} articles")
    rows = rows.with_columns(
        (pl.col(name) if name in rows else pl.lit("")).cast(pl.String).fill_null("").alias(name)
        for name in ("id", *_TEXTS)
    )
    rows = rows.with_columns(pl.col("id", *_TEXTS).str.strip_chars())
    rows = rows.with_columns(pl.col("category", "subcategory").str.to_lowercase().str.normalize())
    file.refuse(rows, pl.col("id") == "", "the article has no id")
    blank = (pl.col("category") == "") & (pl.col("title") == "")
    file.refuse(rows, blank, "{id!r} has neither a category nor a title")
    rows = rows.unique(["id", "category", "title"], keep="first", maintain_order=True)
    file.refuse(rows, ~pl.col("id").is_first_distinct(), "{id!r} is the id of another article too")
    if not len(rows):
        raise InputError(f"{file.path} has no articles")
    if 2 * (rows["title"] != "").sum() <= len(rows):
        raise InputError(
            f"{file.path}: most articles have no title. In MIND it is the fourth column"
        )
    texts = rows.sort("id").to_dict(as_series=False)
    details = Details(texts["subcategory"], texts["abstract"], texts["entities"], vectors)
    return Articles(texts["id"], texts["category"], texts["title"], details)


def build_log(
    file: TextFile, articles: Articles, blocks: Iterable[pl.DataFrame], hint: str = "the articles"
) -> Log:
    """Each block has `line`, `impression`, `reader` and `time`, and the lists of ids `history` and
    `candidates`. Unless the split is unlabelled, it has `clicked` too: a list beside `candidates`.
    """
    known, kept, labelled = pl.Enum(articles.ids), [], False
    # These grow in place, where joining blocks at the end would need their memory twice.
    places, clicked = {"history": array("i"), "candidates": array("i")}, bytearray()
    for rows in _one_ahead(iter(blocks)):
        lengths = pl.col("history", "candidates").list.len().fill_null(0).cast(pl.Int32)
        counted = rows.select("line", "impression", "reader", "time", lengths)
        for wrong, cause in [
            (pl.col("reader").fill_null("") == "", "the impression has no reader"),
            (pl.col("time").is_null(), "the impression has no time"),
            (pl.col("candidates") == 0, "the impression has no candidates"),
            (pl.col("candidates") > MAX_CANDIDATES, f"over {MAX_CANDIDATES:,} candidates"),
            (pl.col("history") > MAX_HISTORY, f"the history has over {MAX_HISTORY:,} clicks"),
        ]:
            file.refuse(counted, wrong, cause)
        # One look-up for both lists, since each has a fixed cost for the size of the catalogue.
        tokens = pl.concat([flat(rows[column]) for column in places])
        found = tokens.cast(known, strict=False).to_physical().cast(pl.Int32)
        if found.null_count():
            lines = [np.repeat(rows["line"].to_numpy(), counted[column]) for column in places]
            table = pl.DataFrame({"line": np.concatenate(lines), "token": tokens, "place": found})
            cause = f"the article {{token!r}} is not in {hint}"
            file.refuse(table.sort("line"), pl.col("place").is_null(), cause)
        parts = np.split(found.to_numpy(), [int(counted["history"].sum())])
        for values, part in zip(places.values(), parts, strict=True):
            values.frombytes(part.tobytes())
        if labelled := "clicked" in rows:
            clicked += flat(rows["clicked"]).to_numpy().tobytes()
        # A copy of the names, which would otherwise keep the whole block's text alive.
        kept.append(counted.with_columns(pl.col("reader") + ""))
    if not kept or not len(rows := pl.concat(kept)):
        raise InputError(f"{file.path} has no impressions")
    reader_ids = rows["reader"].unique().sort()
    history, candidates = (
        Ragged(np.frombuffer(values, np.int32), rows[column].to_numpy())
        for column, values in places.items()
    )
    return Log(
        articles=articles,
        reader_ids=reader_ids.to_list(),
        impression_ids=rows["impression"].cast(pl.Int64).to_numpy(),
        reader=(rows["reader"].rank("dense") - 1).cast(pl.Int32).to_numpy(),
        time=rows["time"].to_numpy(),
        history=history,
        candidates=candidates,
        clicked=np.frombuffer(clicked, bool) if labelled else None,
    )


def _one_ahead(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Parse the next block on another core, while this one's articles are looked up."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(blocks, None))
        while (block := coming.result()) is not None:
            coming = pool.submit(lambda: next(blocks, None))
            yield block


def flat(lists: pl.Series) -> pl.Series:
    return lists.explode(empty_as_null=False, keep_nulls=False)
