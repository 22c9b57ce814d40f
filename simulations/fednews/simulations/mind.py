"""The reader of MIND's format (Wu et al., 2020): news.tsv and behaviors.tsv."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from fednews.shared.catalogue import Articles, Details
from fednews.shared.errors import InputError
from fednews.shared.vector_file import NamedVectors, read_vectors
from fednews.simulations.log import Log, Ragged
from fednews.simulations.tsv import TsvFile

TIME_FORMATS = ["%m/%d/%Y %I:%M:%S %p", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S"]
ENTITY_VECTORS = "entity_embedding.vec"
_NEWS_COLUMNS = ["id", "category", "subcategory", "title", "abstract", "link", "entities"]
_BEHAVIOR_COLUMNS = ["impression", "reader", "time", "history", "candidates"]


def find_split(data: Path, name: str) -> Path:
    """Return the folder or zip of the split `name`, such as "train"."""
    if path := _existing_split(data, name):
        return path
    if not data.exists():
        raise InputError(f"{data} does not exist")
    raise InputError(f"{data / name} is missing: the data folder must hold train/ and dev/")


def has_split(data: Path, name: str) -> bool:
    return _existing_split(data, name) is not None


def _existing_split(data: Path, name: str) -> Path | None:
    return next((path for path in (data / name, data / f"{name}.zip") if path.exists()), None)


def read_articles(split: Path, name: str = "news.tsv") -> Articles:
    file = TsvFile(split, name)
    blocks = [_columns(block, _NEWS_COLUMNS) for block in file.blocks()]
    if not blocks:
        raise InputError(f"{file.path} has no articles")
    rows = _below_header(pl.concat(blocks), "title")
    file.refuse(rows, pl.col("found") < 4, "expected 8 tab-separated fields, found {found}")
    usual = rows["found"].mode().max()
    cause = f"expected {usual!r} tab-separated fields, as on other lines, found {{found}}"
    file.refuse(rows, pl.col("found") != usual, cause)
    file.refuse(rows, pl.col("id") == "", "the article has no id")
    title = pl.col("title")
    rows = rows.with_columns(
        category=pl.col("category").str.to_lowercase(),
        title=_unwrapped("title"),
    )
    blank = (pl.col("category") == "") & (title == "")
    file.refuse(rows, blank, "{id!r} has neither a category nor a title")
    rows = rows.unique(["id", "category", "title"], keep="first", maintain_order=True)
    file.refuse(rows, ~pl.col("id").is_first_distinct(), "{id!r} is the id of another article too")
    if 2 * (rows["title"] != "").sum() <= len(rows):
        raise InputError(f"{file.path} must have titles in its fourth column")
    rows = rows.sort("id")
    rows = rows.with_columns(_unwrapped(name).fill_null("") for name in ("abstract", "entities"))
    details = Details(
        rows["subcategory"].str.to_lowercase().to_list(),
        rows["abstract"].to_list(),
        rows["entities"].to_list(),
        cache(lambda: _entity_vectors(split)),
    )
    ids, categories, titles = (rows[name].to_list() for name in ("id", "category", "title"))
    return Articles(ids, categories, titles, details)


def _unwrapped(column: str) -> pl.Expr:
    """A spreadsheet wraps text that has quotes in it, and doubles them. MIND itself never does."""
    text = pl.col(column)
    inner = text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"')
    return pl.when(text.str.contains(r'^"[^"]*(""[^"]*)+"$')).then(inner).otherwise(text)


def _entity_vectors(split: Path) -> NamedVectors | None:
    file = TsvFile(split, ENTITY_VECTORS)
    if not file.exists():
        return None
    with file.text() as lines:
        return read_vectors(lines, file.path)


def read_split(split: Path | str) -> Log:
    """Read a folder or zip. Each reader becomes one client."""
    split = Path(split)
    articles = read_articles(split)
    known = pl.Enum(articles.ids)
    file = TsvFile(split, "behaviors.tsv")
    blocks, histories, candidates, clicks = [], [], [], []
    labelled = None
    for block in file.blocks():
        if not len(rows := _impressions(file, block)):
            continue
        if labelled is None:
            labelled = not set(rows["candidates"][0]) <= set(articles.ids)
        shown = _tokens(rows, "candidates")
        if labelled:
            label = pl.col("token").str.tail(2)
            cause = "the candidate {token!r} must end in the label -0 or -1"
            file.refuse(shown, (label != "-0") & (label != "-1"), cause)
            clicks.append(shown.select(label == "-1").to_series().to_numpy())
            shown = shown.with_columns(pl.col("token").str.head(-2))
        candidates.append(_places(file, shown, known))
        histories.append(_places(file, _tokens(rows, "history"), known))
        blocks.append(rows.with_columns(pl.col("history", "candidates").list.len().cast(pl.Int32)))
    if not blocks:
        raise InputError(f"{file.path} has no impressions")
    rows = pl.concat(blocks)
    file.refuse(rows, ~pl.col("impression").is_first_distinct(), "impression {impression} repeats")
    reader = (rows["reader"].rank("dense") - 1).cast(pl.Int32).to_numpy()
    return Log(
        articles=articles,
        reader_ids=rows["reader"].unique().sort().to_list(),
        impression_ids=rows["impression"].to_numpy(),
        reader=reader,
        time=rows["time"].to_numpy(),
        history=Ragged(np.concatenate(histories), rows["history"].to_numpy()),
        candidates=Ragged(np.concatenate(candidates), rows["candidates"].to_numpy()),
        clicked=np.concatenate(clicks) if labelled else None,
    )


def _columns(block: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    fields = pl.col("fields").list
    columns = {n: fields.get(i, null_on_oob=True).str.strip_chars() for i, n in enumerate(names)}
    return block.select("line", found=fields.len(), **columns)


def _below_header(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """MIND has no header row, but a saved copy may, and a title above that."""
    is_header = (pl.col("line") <= 10) & (pl.col(column).str.to_lowercase() == column)
    return rows.filter(pl.col("line") > pl.col("line").filter(is_header).min().fill_null(0))


def _impressions(file: TsvFile, block: pl.DataFrame) -> pl.DataFrame:
    rows = _below_header(_columns(block, _BEHAVIOR_COLUMNS), "time")
    file.refuse(rows, pl.col("found") != 5, "expected 5 tab-separated fields, found {found}")
    time = pl.col("time")
    rows = rows.with_columns(
        number=pl.col("impression").cast(pl.Int64, strict=False),
        moment=pl.coalesce(
            time.str.to_datetime(form, time_unit="ms", strict=False) for form in TIME_FORMATS
        ),
    )
    # A two-digit year would be read as the first century's.
    misread_time = pl.col("moment").dt.year().fill_null(0) < 1000
    for wrong, cause in [
        (pl.col("number").is_null(), "the impression id {impression!r} is not a whole number"),
        (pl.col("reader") == "", "the impression has no reader"),
        (misread_time, "the time {time!r} is not like 11/15/2019 9:05:58 AM"),
        (pl.col("candidates") == "", "the impression has no candidates"),
    ]:
        file.refuse(rows, wrong, cause)
    lists = pl.col("history", "candidates").str.split(" ").list.filter(pl.element() != "")
    return rows.select("line", "reader", lists, impression="number", time="moment")


def _tokens(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return rows.select("line", token=column).explode("token", empty_as_null=False)


def _places(file: TsvFile, tokens: pl.DataFrame, known: pl.Enum) -> np.ndarray:
    tokens = tokens.with_columns(place=pl.col("token").cast(known, strict=False).to_physical())
    file.refuse(tokens, pl.col("place").is_null(), "the article {token!r} is not in news.tsv")
    return tokens["place"].cast(pl.Int32).to_numpy()
