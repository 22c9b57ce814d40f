"""The reader of MIND's format (Wu et al., 2020): news.tsv and behaviors.tsv."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.vector_file import NamedVectors, read_vectors
from fednews.simulations.data import files
from fednews.simulations.data.building import (
    Format,
    ListedArticles,
    build_articles,
    build_log,
    flat,
)
from fednews.simulations.data.delimited import HEADER_ROWS, TextFile
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import DataOptions
from fednews.simulations.data.tables.finding import EVENT_STEMS, tables_named
from fednews.simulations.data.tables.ids import as_id
from fednews.simulations.data.tables.names import plain
from fednews.simulations.data.tables.times import with_times
from fednews.simulations.log import Log

ENTITY_VECTORS = "entity_embedding.vec"
_TIME = "%m/%d/%Y %I:%M:%S %p"
_TEXT_FILES = ("tsv", "csv", "txt")
_NEWS = ["id", "category", "subcategory", "title", "abstract", "link", "entities"]
_BEHAVIORS = ["impression", "reader", "time", "history", "candidates"]
_HEADINGS = {"title", "headline", "category", "time", "timestamp", "history", "impressions"}
_MIND_TIME = r"^\d+/\d+/\d{4} \d+:\d+:\d+ [AP]M$"


def read_split(split: Path | str) -> Log:
    """Read a folder or zip in MIND's format. Each reader becomes one client."""
    place = files.innermost(files.enter(Path(split)), FORMAT.is_at)
    return _log(place, FORMAT.articles(place, DataOptions()), DataOptions())


def read_news(path: Place) -> ListedArticles:
    """Read a file of articles in the format of MIND's news.tsv."""
    file = TextFile(path, max_left_out=0)
    blocks = list(_below_header(file))
    if not blocks:
        raise InputError(f"{path} has no articles")
    rows = pl.concat(blocks)
    fields = pl.col("fields").list
    has_pandas_index = fields.first().str.contains(r"^\d+$").all() & (fields.len().min() == 9)
    if rows.select(has_pandas_index).item():
        rows = rows.with_columns(fields.slice(1))
    _require_whole_news(file, rows)
    rows = _columns(rows, _NEWS).with_columns(map(_unwrapped, ("title", "abstract", "entities")))
    return build_articles(file, rows, cache(partial(_entity_vectors, files.above(path))))


def _require_whole_news(file: TextFile, rows: pl.DataFrame) -> None:
    """Refuse lines with other numbers of fields than most, and a last line that is cut off."""
    rows = rows.with_columns(found=pl.col("fields").list.len())
    file.refuse(rows, pl.col("found") < 4, "expected 8 tab-separated fields, found {found}")
    usual = rows["found"].mode().max()
    cause = f"expected {usual!r} tab-separated fields, as on other lines, found {{found}}"
    file.refuse(rows, (pl.col("found") < usual) | _has_more_than(pl.lit(usual)), cause)
    last = pl.col("fields").list.last()
    unclosed = last.str.starts_with("[") & ~last.str.strip_chars().str.ends_with("]")
    file.refuse(rows, unclosed & (pl.col("line") == (file.unended_line or 0)), "its list is open")


def _log(place: Place, articles: Articles, options: DataOptions) -> Log:
    file = TextFile(files.require(place, "behaviors.tsv", "behaviours"), max_left_out=0)
    hint = "news.tsv. Is that file from another size or split of MIND?"
    log = build_log(file, articles, _impressions(file, set(articles.ids), options), hint)
    ids, counts = np.unique(log.impression_ids, return_counts=True)
    if counts.max() > 1:
        raise InputError(f"{file.path}: impression {ids[counts.argmax()]} repeats")
    if file.unended_line and log.clicked is not None and len(log) > 20:
        clicks = log.candidates.count(log.clicked)
        if clicks[:-1].all() and not clicks[-1]:
            cause = "the last line looks cut off: it alone has no click, and no newline"
            raise InputError(f"{file.path}, line {file.unended_line}: {cause}")
    return log


def _impressions(file: TextFile, ids: set[str], options: DataOptions) -> Iterator[pl.DataFrame]:
    """Yield the blocks that `build_log` takes."""
    undated: list[pl.DataFrame] = []
    for rows in _behaviors(file, ids):
        time = rows["time"].str.to_datetime(_TIME, time_unit="ms", strict=False)
        # A two-digit year would be read as the first century's.
        as_in_mind = options.date_order != "day-first" and (time.dt.year().fill_null(0) > 999).all()
        if as_in_mind and not undated:
            yield rows.with_columns(time)
        else:
            undated.append(rows)
    if undated:  # whether days or months come first may show only at the end
        rows = pl.concat(undated)
        order = options.date_order
        if order == "auto" and rows["time"].str.contains(_MIND_TIME).any():
            order = "month-first"
        yield with_times(file, rows, order)


def _behaviors(file: TextFile, ids: set[str]) -> Iterator[pl.DataFrame]:
    """Yield blocks of impressions with everything parsed but their times."""
    names: list[str] = []
    is_labelled = None
    rows_before = 0
    for block in _below_header(file):
        names = names or _layout(block["fields"][0].to_list())
        block = block.with_columns(found=pl.col("fields").list.len())
        is_ragged = (pl.col("found") < len(names)) | _has_more_than(pl.lit(len(names)))
        cause = f"expected {len(names)} tab-separated fields, found {{found}}"
        file.refuse(block, is_ragged, cause)
        rows = _columns(block, names)
        if "impression" not in names:  # an early release numbered its lines
            rows = rows.with_row_index("impression", rows_before + 1)
        rows_before += len(rows)
        number = as_id("impression").cast(pl.Int64, strict=False)
        cause = "the impression id {impression!r} is not a whole number"
        file.refuse(rows, number.is_null(), cause)
        rows = rows.with_columns(number, _words(rows["history"]), _words(rows["candidates"]))
        if is_labelled is None:  # only a test split's candidates are bare ids
            is_labelled = not set(flat(rows["candidates"].head(1))) <= ids
        yield _labelled(file, rows) if is_labelled else rows


def _layout(fields: list[str]) -> list[str]:
    """Return the columns' names, judging by where the time is.

    There may be no impression id before the reader, or one and pandas' index too.
    """
    time = next((i for i, field in enumerate(fields[:4]) if i > 0 and ":" in field), 2)
    return ["index", *_BEHAVIORS][3 - time :]


def _words(texts: pl.Series) -> pl.Series:
    if texts.str.contains("  ", literal=True).any():
        texts = texts.str.replace_all(" +", " ")
    return texts.replace("", None).str.split(" ")


def _labelled(file: TextFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Split candidates like N123-1 into their ids and the column `clicked`."""
    tokens = flat(rows["candidates"])
    if not (tokens.str.ends_with("-0") | tokens.str.ends_with("-1")).all():
        shown = rows.select("line", token="candidates").explode("token", empty_as_null=False)
        cause = "the candidate {token!r} must end in the label -0 or -1"
        file.refuse(shown, ~pl.col("token").str.contains("-[01]$"), cause)
    candidates = pl.col("candidates").list
    return rows.with_columns(
        clicked=candidates.eval(pl.element().str.ends_with("1")),
        candidates=candidates.eval(pl.element().str.head(-2)),
    )


def _below_header(file: TextFile) -> Iterator[pl.DataFrame]:
    """Return the blocks of data. MIND has no header, but a saved copy may, and a title above it."""
    blocks = file.fields(may_be_plain=True)
    top: list[pl.DataFrame] = []
    for block in blocks:
        top.append(block)
        if sum(map(len, top)) >= HEADER_ROWS:
            break
    header_line = 0
    first_rows = pl.concat(top).head(HEADER_ROWS).rows() if top else []
    for line, fields in first_rows:
        if _is_header(fields):
            _require_usual_order(file, line, fields)
            header_line = line
            break
    below = (block.filter(pl.col("line") > header_line) for block in top)
    return filter(len, chain(below, blocks))


def _require_usual_order(file: TextFile, line: int, header: list[str]) -> None:
    """Refuse a header that shows the columns to be out of order, since they are read by place."""
    names = [plain(name) for name in header]
    for name, later, order in [("category", "title", _NEWS), ("time", "history", _BEHAVIORS)]:
        gap = order.index(later) - order.index(name)
        if name in names and later in names and names.index(later) - names.index(name) != gap:
            raise InputError(
                f"{file.path}, line {line}: MIND's columns are {', '.join(order)}, in that order"
            )


def _is_header(fields: list[str]) -> bool:
    names = [name for name in map(plain, fields) if name]
    if len(names) <= 3:
        return False
    is_numbered = names == [str(i) for i in range(len(names))]
    has_id = any(character.isdigit() for character in names[0].removeprefix("unnamed0"))
    return is_numbered or (not has_id and not _HEADINGS.isdisjoint(names))


def _has_more_than(count: pl.Expr) -> pl.Expr:
    """Whether a row has over `count` fields, but for empty ones that a spreadsheet left."""
    return pl.col("fields").list.slice(count).list.join("").str.contains(r"\S")


def _columns(block: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    fields = pl.col("fields").list
    columns = {n: fields.get(i, null_on_oob=True).str.strip_chars() for i, n in enumerate(names)}
    return block.select("line", **columns)


def _unwrapped(column: str) -> pl.Expr:
    """Undo the quoting of a row that was pasted from a spreadsheet. MIND doubles no quotes."""
    text = pl.col(column)
    inner = text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"')
    return (
        pl.when(text.str.contains(r'^"[^"]*(""[^"]*)+"$')).then(inner).otherwise(text).alias(column)
    )


def _entity_vectors(place: Place) -> NamedVectors | None:
    if not (file := files.find(place, "entity_embedding", suffixes=("vec",))):
        return None
    with files.open_text(file) as lines:
        return read_vectors(lines, file)


def _articles(place: Place, _: DataOptions) -> ListedArticles:
    return read_news(files.require(place, "news.tsv"))


def _is_at(place: Place) -> bool:
    if files.find(place, "behaviors", "behaviours", suffixes=_TEXT_FILES):
        return True
    # A server's folder has the articles alone.
    has_news = files.find(place, "news", suffixes=("tsv",)) is not None
    return has_news and not tables_named(place, EVENT_STEMS)


FORMAT = Format(
    articles=_articles,
    log=_log,
    is_at=_is_at,
    has_own_catalogue=True,
    files="MIND's behaviors.tsv",
    options=("date_order",),
)
