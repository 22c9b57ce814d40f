"""From tables to a catalogue and a log, with the checks that every format shares."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.shared.catalogue import Articles, Details
from fednews.shared.errors import InputError
from fednews.shared.vector_file import NamedVectors
from fednews.simulations.data.account import Account
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import DataOptions
from fednews.simulations.log import Log, Ragged

MAX_ARTICLES = 5_000_000
MAX_HISTORY = 100_000
MAX_CANDIDATES = 10_000
_TEXTS = ("category", "title", "subcategory", "abstract", "entities")


@dataclass(frozen=True)
class Format:
    """How to read one split, which is a folder or a folder in a zip."""

    articles: Callable[[Place, DataOptions], Articles]
    log: Callable[[Place, Articles, DataOptions], Log]
    is_at: Callable[[Place], bool] = lambda _: False  # whether a place holds this format
    # Whether the articles are listed apart from the log. If not, ε is conditional on them.
    has_own_catalogue: bool = False
    files: str = ""  # what `is_at` looks for, to tell a user whose folder fits no format
    options: tuple[str, ...] | None = None  # those for tables that it reads; None is all of them
    prediction_file: str = "prediction.txt"  # the name that its scorer expects in a zip


@dataclass(frozen=True, kw_only=True)
class ListedArticles(Articles):
    """Articles as a file lists them, with what only the readers of logs need."""

    accounts: tuple[Account, ...] = field(repr=False, compare=False)
    rows: NDArray[np.integer] | None = field(repr=False, compare=False)  # their places in the file
    file_rows: int = field(repr=False, compare=False)
    published: pl.Series | None = field(default=None, repr=False, compare=False)
    is_from_log: bool = field(default=False, repr=False)  # no table lists them


def build_articles(
    file: TextFile, rows: pl.DataFrame, vectors: Callable[[], NamedVectors | None] = lambda: None
) -> ListedArticles:
    """Check a table of articles, and sort it by id. `vectors` gives those of MIND's entities.

    `rows` has `line` and `id`. It may have `title`, `category`, the other texts, `published` as
    times, and `vector` as arrays.
    """
    if len(rows) > MAX_ARTICLES:
        raise InputError(f"{file.path} has over {MAX_ARTICLES:,} articles")
    file.account.rows = file.account.rows or len(rows)
    has_titles = "title" in rows
    rows = rows if "row" in rows else rows.with_row_index("row")
    rows = rows.with_columns(
        (pl.col(name) if name in rows else pl.lit("")).cast(pl.String).fill_null("").alias(name)
        for name in ("id", *_TEXTS)
    )
    rows = rows.with_columns(pl.col("id", *_TEXTS).str.strip_chars())
    rows = rows.with_columns(pl.col("category", "subcategory").str.to_lowercase().str.normalize())
    rows = _usable_articles(file, rows, needs_titles=has_titles and "vector" not in rows)
    rows = rows.sort("id")
    texts = rows.select("id", *_TEXTS).to_dict(as_series=False)
    return ListedArticles(
        ids=texts["id"],
        categories=texts["category"],
        titles=texts["title"],
        details=Details(texts["subcategory"], texts["abstract"], texts["entities"], vectors),
        vectors=rows["vector"].to_numpy(writable=True) if _has(rows, "vector", pl.Array) else None,
        accounts=(file.account,),
        rows=rows["row"].to_numpy(),
        file_rows=file.account.rows,
        published=rows["published"] if _has(rows, "published", pl.Datetime) else None,
    )


def _usable_articles(file: TextFile, rows: pl.DataFrame, needs_titles: bool) -> pl.DataFrame:
    """Leave out the blank and the repeated articles, and refuse a table with too few others."""
    rows = file.leave_out(rows, pl.col("id") == "", "the article has no id")
    if needs_titles:
        blank = (pl.col("category") == "") & (pl.col("title") == "")
        rows = file.leave_out(rows, blank, "{id!r} has neither a category nor a title")
    is_repeat = ~pl.struct("id", "category", "title").is_first_distinct()
    rows = file.leave_out(rows, is_repeat, "the article {id!r} is listed again", "unneeded")
    cause = "{id!r} is the id of another article too"
    rows = file.leave_out(rows, ~pl.col("id").is_first_distinct(), cause)
    file.require_enough(len(rows))
    if not len(rows):
        raise InputError(f"{file.path} has no articles")
    if needs_titles and 2 * (rows["title"] != "").sum() <= len(rows):
        raise InputError(
            f"{file.path}: most articles have no title. In MIND it is the fourth column. "
            "To do without the titles of another table, set columns to title=none"
        )
    return rows


def articles_of_log(file: TextFile, rows: pl.DataFrame) -> ListedArticles:
    """Return a catalogue that was made from a log, so that ε is conditional on it."""
    articles = build_articles(TextFile(file.path, max_left_out=1), rows)
    return replace(articles, accounts=(), rows=None, is_from_log=True)


def _has(rows: pl.DataFrame, column: str, kind: type[pl.DataType]) -> bool:
    return column in rows and isinstance(rows[column].dtype, kind)


def build_log(
    file: TextFile, articles: Articles, blocks: Iterable[pl.DataFrame], hint: str = "the articles"
) -> Log:
    """Check blocks of impressions, and join them into a log.

    Each block has `line`, `impression`, `reader` and `time`, and the lists of ids `history` and
    `candidates`. Unless the split is unlabelled, it has `clicked` too: a list beside `candidates`.
    `hint` says where an unknown article should have been listed.
    """
    known = pl.Enum(articles.ids)
    kept = []
    is_labelled = False
    # These grow in place, where joining blocks at the end would need their memory twice.
    history = array("i")
    candidates = array("i")
    clicked = bytearray()
    for rows in _one_ahead(iter(blocks)):
        lengths = pl.col("history", "candidates").list.len().fill_null(0).cast(pl.Int32)
        counted = rows.select("line", "impression", "reader", "time", lengths)
        _require_whole_impressions(file, counted)
        places = _article_places(file, rows, counted, known=known, hint=hint)
        in_histories = int(counted["history"].sum())
        history.frombytes(places[:in_histories].tobytes())
        candidates.frombytes(places[in_histories:].tobytes())
        is_labelled = "clicked" in rows
        if is_labelled:
            clicked += flat(rows["clicked"]).to_numpy().tobytes()
        # A copy of the names, which would otherwise keep the whole block's text alive.
        kept.append(counted.with_columns(pl.col("reader") + ""))
    if not any(map(len, kept)):
        raise InputError(f"{file.path} has no impressions")
    rows = pl.concat(kept)
    reader_ids = rows["reader"].unique().sort()
    return Log(
        articles=articles,
        reader_ids=reader_ids.to_list(),
        impression_ids=rows["impression"].cast(pl.Int64).to_numpy(),
        reader=(rows["reader"].rank("dense") - 1).cast(pl.Int32).to_numpy(),
        time=rows["time"].to_numpy(),
        history=Ragged(np.frombuffer(history, np.int32), rows["history"].to_numpy()),
        candidates=Ragged(np.frombuffer(candidates, np.int32), rows["candidates"].to_numpy()),
        clicked=np.frombuffer(clicked, bool) if is_labelled else None,
        accounts=(file.account,),
    )


def _require_whole_impressions(file: TextFile, counted: pl.DataFrame) -> None:
    """Refuse an impression that lacks a part or is too long. `counted` has its lists' lengths."""
    for wrong, cause in [
        (pl.col("reader").fill_null("") == "", "the impression has no reader"),
        (pl.col("time").is_null(), "the impression has no time"),
        (pl.col("candidates") == 0, "the impression has no candidates"),
        (pl.col("candidates") > MAX_CANDIDATES, f"over {MAX_CANDIDATES:,} candidates"),
        (pl.col("history") > MAX_HISTORY, f"the history has over {MAX_HISTORY:,} clicks"),
    ]:
        file.refuse(counted, wrong, cause)


def _article_places(
    file: TextFile, rows: pl.DataFrame, counted: pl.DataFrame, known: pl.Enum, hint: str
) -> NDArray[np.int32]:
    """Return the place in the catalogue of every id in the histories, then in the candidates."""
    columns = ("history", "candidates")
    # One look-up for both lists, since each has a fixed cost for the size of the catalogue.
    tokens = pl.concat([flat(rows[column]) for column in columns])
    found = tokens.cast(known, strict=False).to_physical().cast(pl.Int32)
    if found.null_count():
        lines = [np.repeat(rows["line"].to_numpy(), counted[column]) for column in columns]
        table = pl.DataFrame({"line": np.concatenate(lines), "token": tokens, "place": found})
        cause = f"the article {{token!r}} is not in {hint}"
        file.refuse(table.sort("line"), pl.col("place").is_null(), cause)
    return found.to_numpy()


def _one_ahead(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Parse the next block on another core, while this one's articles are looked up."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(blocks, None))
        while (block := coming.result()) is not None:
            coming = pool.submit(lambda: next(blocks, None))
            yield block


def flat(lists: pl.Series) -> pl.Series:
    """Return the items of all the lists, end to end."""
    return lists.explode(empty_as_null=False, keep_nulls=False)
