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
    first, last = pl.col("fields").list.first(), pl.col("fields").list.last()
    if rows.select(
        first.str.contains(r"^\d+$").all() & (pl.col("fields").list.len().min() == 9)
    ).item():
        rows = rows.with_columns(pl.col("fields").list.slice(1))  # pandas' index
    rows = rows.with_columns(found=pl.col("fields").list.len())
    file.refuse(rows, pl.col("found") < 4, "expected 8 tab-separated fields, found {found}")
    usual = rows["found"].mode().max()
    cause = f"expected {usual!r} tab-separated fields, as on other lines, found {{found}}"
    file.refuse(rows, (pl.col("found") < usual) | _has_more_than(pl.lit(usual)), cause)
    unclosed = last.str.starts_with("[") & ~last.str.strip_chars().str.ends_with("]")
    file.refuse(rows, unclosed & (pl.col("line") == (file.unended_line or 0)), "its list is open")
    rows = _columns(rows, _NEWS).with_columns(map(_unwrapped, ("title", "abstract", "entities")))
    return build_articles(file, rows, cache(partial(_entity_vectors, files.above(path))))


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
    names, labelled, seen, undated = list[str](), None, 0, list[pl.DataFrame]()
    for block in _below_header(file):
        names = names or _layout(block["fields"][0].to_list())
        block = block.with_columns(found=pl.col("fields").list.len())
        cause = f"expected {len(names)} tab-separated fields, found {{found}}"
        file.refuse(
            block, (pl.col("found") < len(names)) | _has_more_than(pl.lit(len(names))), cause
        )
        rows = _columns(block, names)
        if "impression" not in names:  # an early release numbered its lines
            rows = rows.with_row_index("impression", seen + 1)
        seen += len(rows)
        number = as_id("impression").cast(pl.Int64, strict=False)
        file.refuse(
            rows, number.is_null(), "the impression id {impression!r} is not a whole number"
        )
        rows = rows.with_columns(number, *(_words(rows[name]) for name in names[-2:]))
        if labelled is None:
            labelled = not set(flat(rows["candidates"].head(1))) <= ids
        if labelled:
            rows = _labelled(file, rows)
        time = rows["time"].str.to_datetime(_TIME, time_unit="ms", strict=False)
        # A two-digit year would be read as the first century's.
        as_in_mind = options.date_order != "day-first" and (time.dt.year().fill_null(0) > 999).all()
        if as_in_mind and not undated:
            yield rows.with_columns(time)
        else:
            undated.append(rows)
    if undated:  # whether days or months come first may show only at the end
        rows = pl.concat(undated)
        is_minds = rows["time"].str.contains(r"^\d+/\d+/\d{4} \d+:\d+:\d+ [AP]M$").any()
        order = "month-first" if is_minds and options.date_order == "auto" else options.date_order
        yield with_times(file, rows, order)


def _layout(fields: list[str]) -> list[str]:
    """Tell from where the time is whether there is an impression id, or pandas' index too."""
    time = next((i for i, field in enumerate(fields[:4]) if ":" in field and i), 2)
    return ["index", *_BEHAVIORS][3 - time :]


def _words(texts: pl.Series) -> pl.Series:
    if texts.str.contains("  ", literal=True).any():
        texts = texts.str.replace_all(" +", " ")
    return texts.replace("", None).str.split(" ")


def _labelled(file: TextFile, rows: pl.DataFrame) -> pl.DataFrame:
    tokens, token = flat(rows["candidates"]), pl.element()
    if not (tokens.str.ends_with("-0") | tokens.str.ends_with("-1")).all():
        shown = rows.select("line", token="candidates").explode("token", empty_as_null=False)
        cause = "the candidate {token!r} must end in the label -0 or -1"
        file.refuse(shown, ~pl.col("token").str.contains("-[01]$"), cause)
    each = pl.col("candidates").list.eval
    return rows.with_columns(
        clicked=each(token.str.ends_with("1")), candidates=each(token.str.head(-2))
    )


def _below_header(file: TextFile) -> Iterator[pl.DataFrame]:
    """MIND has no header row, but a saved copy may, and a title above that."""
    blocks, top = file.fields(may_be_plain=True), list[pl.DataFrame]()
    while sum(map(len, top)) < HEADER_ROWS and (block := next(blocks, None)) is not None:
        top.append(block)
    rows = pl.concat(top).head(HEADER_ROWS).rows() if top else []
    header, names = next(
        ((line, [*map(plain, row)]) for line, row in rows if _is_header(row)), (0, [])
    )
    for name, later, gap in [("category", "title", 2), ("time", "history", 1)]:
        if {name, later} <= {*names} and names.index(later) - names.index(name) != gap:
            order = _NEWS if name in _NEWS else _BEHAVIORS
            raise InputError(
                f"{file.path}, line {header}: MIND's columns are {', '.join(order)}, in that order"
            )
    below = (block.filter(pl.col("line") > header) for block in top)
    return filter(len, chain(below, blocks))


def _is_header(fields: list[str]) -> bool:
    names = [name for name in map(plain, fields) if name]
    is_numbered = len(names) > 3 and names == [str(i) for i in range(len(names))]
    has_id = any(character.isdigit() for character in "".join(names[:1]).removeprefix("unnamed0"))
    return is_numbered or (len(names) > 3 and not has_id and bool(_HEADINGS & {*names}))


def _has_more_than(count: pl.Expr) -> pl.Expr:
    """A spreadsheet may leave empty fields at the end."""
    return pl.col("fields").list.slice(count).list.join("").str.contains(r"\S")


def _columns(block: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    fields = pl.col("fields").list
    columns = {n: fields.get(i, null_on_oob=True).str.strip_chars() for i, n in enumerate(names)}
    return block.select("line", **columns)


def _unwrapped(column: str) -> pl.Expr:
    """A row that was pasted from a spreadsheet has its quotes doubled, as MIND's never are."""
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


FORMAT = Format(
    lambda place, _: read_news(files.require(place, "news.tsv")),
    _log,
    lambda place: bool(
        files.find(place, "behaviors", "behaviours", suffixes=_TEXT_FILES)
        or (files.find(place, "news", suffixes=("tsv",)) and not tables_named(place, EVENT_STEMS))
    ),
    has_own_catalogue=True,
    files="MIND's behaviors.tsv",
    options=("date_order",),
)
