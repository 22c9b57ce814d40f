"""An operator's articles, from a table, a feed or MIND's news.tsv."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.shared.errors import InputError
from fednews.shared.gateway.article import (
    MAX_EXTRA,
    MAX_IMAGE,
    Article,
    ArticleWithVector,
    extra_as_json,
    extra_from_json,
    shortened,
)
from fednews.shared.gateway.bundle import MAX_LIVE_ARTICLES
from fednews.simulations.data import files
from fednews.simulations.data.account import Account
from fednews.simulations.data.delimited import HEADER_ROWS, TextFile
from fednews.simulations.data.feeds import read_feed
from fednews.simulations.data.options import NONE, DataOptions
from fednews.simulations.data.tables.article_table import read_articles
from fednews.simulations.data.tables.catalogue_columns import (
    EXTRA,
    with_catalogue_columns,
    with_figures,
)
from fednews.simulations.data.tables.ids import as_id, with_ids
from fednews.simulations.data.tables.names import (
    ARTICLE_NAMES,
    CATALOGUE_NAMES,
    POPULARITY_NAMES,
    matching,
    plain,
)
from fednews.simulations.data.tables.sources import WORKBOOKS
from fednews.simulations.data.tables.table import Table
from fednews.simulations.data.tables.times import with_publication_times
from fednews.simulations.data.vectors import vectors_from
from fednews.simulations.mind import read_news

MAX_BYTES = 500_000_000
MAX_FEED_BYTES = 20_000_000
MAX_LENGTHS = {"id": 1000, "title": 1000, "category": 200, "url": 2000}
_CONTROL = r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f]"
_IS_WEB = "(?i)^https?://"
log = logging.getLogger("fednews")


class ArticleFile(NamedTuple):
    """A file's articles, and an account of how each file was read."""

    articles: list[Article]
    accounts: list[Account]


def read_article_file(path: Path | str, **options: Any) -> list[Article]:
    """Return a file's articles. `options` are columns, date_order, vectors and max_left_out."""
    return read_catalogue(path, DataOptions.resolve(**options)).articles


def read_followed_file(path: Path) -> list[Article]:
    """Return the articles of a feed that a server follows, and log what was left out."""
    found = read_catalogue(path, DataOptions())
    [account] = found.accounts
    for each in account.left_out.values():
        if each.kind == "bad":
            log.warning("Left out %d of the feed's articles, such as %s", each.rows, each.example)
    return found.articles


def read_popularity(path: Path | str, options: DataOptions) -> tuple[dict[str, float], Account]:
    """Return a table's figures of popularity by id or URL. Those of a repeated one are added up."""
    path = Path(path)
    _require_file(path)
    table = Table([path], POPULARITY_NAMES, options.column_names, options.max_left_out)
    file = table.file
    rows = table.take({role: table.require(role) for role in POPULARITY_NAMES})
    rows = with_figures(file, with_ids(file, rows, "id"))
    is_incomplete = pl.col("id").is_null() | pl.col("popularity").is_null()
    rows = file.leave_out(rows, is_incomplete, "the row has no article, or no figure")
    file.require_enough(len(rows))
    totals = rows.group_by("id", maintain_order=True).agg(pl.col("popularity").sum())
    return dict(totals.iter_rows()), file.account


def read_catalogue(path: Path | str, options: DataOptions) -> ArticleFile:
    """Return a file's articles, without those that cannot be used, and say what was done."""
    path = Path(path)
    _require_file(path)
    file, rows = _rows(path, options)
    rows = _usable(file, rows)
    accounts = [file.account]
    vectors = rows["vector"].to_numpy() if "vector" in rows else None
    if options.vector_file:
        vectors, account = vectors_from(
            options.vector_file,
            ids=rows["id"].to_list(),
            rows=rows["row"].to_numpy(),
            table_rows=file.account.rows,
        )
        accounts.append(account)
    elif vectors is None and options.vectors not in (None, NONE):
        raise InputError(f"vectors is {options.vectors!r}, and {path} has no such column")
    return ArticleFile(_articles(rows, vectors), accounts)


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes")


def _rows(path: Path, options: DataOptions) -> tuple[TextFile, pl.DataFrame]:
    """Read the file as a feed, as MIND's news.tsv or as a table, whichever it is."""
    file = TextFile(path, options.max_left_out)
    kind = files.kind(path)
    # A feed is known by its content, because downloads often have no suffix.
    if kind not in ("parquet", "csv", "tsv", *WORKBOOKS):
        rows = _of_feed(file, options)
        if rows is not None:
            return file, rows
    if kind in ("tsv", "txt") and not options.columns and not _has_own_header(path):
        return file, _of_mind(file)
    table = Table(
        [path], CATALOGUE_NAMES, own=options.column_names, max_left_out=options.max_left_out
    )
    columns = {"title": table.require("title"), "url": table.find("url")}
    columns["id"] = table.find("id") if columns["url"] else table.require("id")
    rows = read_articles(table, columns, options)
    rows = with_publication_times(table.file, rows, options.date_order, refuse_ambiguous=True)
    rows = with_catalogue_columns(table, rows, options.date_order)
    return table.file, rows


def _of_feed(file: TextFile, options: DataOptions) -> pl.DataFrame | None:
    with files.open_bytes(file.path, may_be_xml=True) as raw:
        content = raw.read(MAX_FEED_BYTES + 1)
    if len(content) > MAX_FEED_BYTES and content.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"<"):
        raise InputError(f"{file.path} is over {MAX_FEED_BYTES:,} bytes")
    rows = read_feed(file, content)
    if rows is None:
        return None
    return with_publication_times(file, rows, options.date_order).with_row_index("row")


def _has_own_header(path: Path) -> bool:
    """Whether a text file has a header that names articles' columns, but not as MIND has them."""
    for block in TextFile(path).fields(may_be_plain=True):
        for fields in block["fields"].head(HEADER_ROWS).to_list():
            has_id = matching(fields, [*ARTICLE_NAMES["id"], *ARTICLE_NAMES["url"]])
            if has_id and matching(fields, ARTICLE_NAMES["title"]):
                return [*map(plain, fields[2:4])] != ["subcategory", "title"]
        break
    return False


def _of_mind(file: TextFile) -> pl.DataFrame:
    news = read_news(Path(str(file.path)))
    [file.account] = news.accounts
    titles = [title or kind for title, kind in zip(news.titles, news.categories, strict=True)]
    rows = pl.DataFrame({"id": news.ids, "category": news.categories, "title": titles})
    if news.details:
        rows = rows.with_columns(summary=pl.Series(news.details.abstracts))
    return rows.with_columns(row=pl.Series(news.rows)).with_columns(line=pl.col("row") + 1)


def _usable(file: TextFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Tidy the texts, and leave out the articles that cannot be published."""
    rows = _tidied(rows)
    for name in ("id", "title"):
        rows = file.leave_out(rows, pl.col(name) == "", f"the article has no {name}")
    for name, limit in MAX_LENGTHS.items():
        cause = f"the {name} is over {limit:,} characters long"
        rows = file.leave_out(rows, pl.col(name).str.len_chars() > limit, cause)
    rows = _with_web_links(file, rows)
    rows = _with_fit_details(file, rows)
    is_repeat = ~pl.struct("id", "title").is_first_distinct()
    rows = file.leave_out(rows, is_repeat, "the article {id!r} is listed again", "unneeded")
    cause = "{id!r} is the id of another article too"
    rows = file.leave_out(rows, ~pl.col("id").is_first_distinct(), cause)
    file.require_enough(len(rows))
    if not 0 < len(rows) <= MAX_LIVE_ARTICLES:
        count = f"over {MAX_LIVE_ARTICLES:,}" if len(rows) else "no"
        raise InputError(f"{file.path} has {count} articles")
    return rows


def _tidied(rows: pl.DataFrame) -> pl.DataFrame:
    """Take controls and spare spaces out of the texts. An article with no id has its url."""
    for name in [*MAX_LENGTHS, "summary", "image", *_extra_columns(rows)]:
        text = (pl.col(name) if name in rows else pl.lit("")).cast(pl.String).fill_null("")
        text = text.str.replace_all(_CONTROL, "").str.replace_all(r"\s+", " ").str.strip_chars()
        rows = rows.with_columns(text.alias(name))
    return rows.with_columns(
        id=pl.coalesce(as_id("id"), "url"), category=pl.col("category").str.to_lowercase()
    )


def _with_web_links(file: TextFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out the articles whose link has another scheme, and blank the links that have none."""
    url = pl.col("url")
    is_web = url.str.contains(_IS_WEB)
    cause = "the url {url!r} must start with http:// or https://"
    rows = file.leave_out(rows, ~is_web & url.str.contains(r"^[\w+-]+:"), cause)
    return _blanked(file, rows, "url", ~is_web & (url != ""), cause, what="link")


def _with_fit_details(file: TextFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Gather the extra fields in `extra`. An article loses a picture or fields that do not fit."""
    image = pl.col("image")
    is_unfit = (image != "") & (~image.str.contains(_IS_WEB) | (image.str.len_chars() > MAX_IMAGE))
    cause = f"{{image!r}} is not an http or https address of up to {MAX_IMAGE:,} characters"
    rows = _blanked(file, rows, "image", is_unfit, cause, what="picture")

    columns = _extra_columns(rows)
    extras = [
        extra_as_json({name.removeprefix(EXTRA): row[name] for name in columns if row[name]})
        for row in rows.select("line", *columns).iter_rows(named=True)
    ]
    rows = rows.drop(columns).with_columns(extra=pl.Series(extras, dtype=pl.String))
    is_long = pl.col("extra").str.len_chars() > MAX_EXTRA
    cause = f"they are over {MAX_EXTRA:,} characters long"
    return _blanked(file, rows, "extra", is_long, cause, what="extra fields")


def _blanked(
    file: TextFile, rows: pl.DataFrame, column: str, is_unfit: pl.Expr, cause: str, what: str
) -> pl.DataFrame:
    """Empty a column where it is unfit, and say so in the account, where it is called `what`."""
    unfit = rows.filter(is_unfit)
    if len(unfit):
        example = file.describe(unfit.row(0, named=True), cause)
        file.account.note(
            f"articles that were kept without their {what}: {len(unfit):,}; {example}"
        )
    return rows.with_columns(pl.when(is_unfit).then(pl.lit("")).otherwise(column).alias(column))


def _extra_columns(rows: pl.DataFrame) -> list[str]:
    return [name for name in rows.columns if name.startswith(EXTRA)]


def _articles(rows: pl.DataFrame, vectors: NDArray[np.float32] | None) -> list[Article]:
    articles: list[Article] = []
    for place, row in enumerate(rows.drop("vector", strict=False).iter_rows(named=True)):
        article = Article(
            id=row["id"],
            title=row["title"],
            category=row["category"],
            url=row["url"],
            published=_in_utc(row.get("published")),
            summary=shortened(row["summary"]),
            image=row["image"],
            extra=extra_from_json(row["extra"]),
            embargo=_in_utc(row.get("embargo")),
            pinned_until=_in_utc(row.get("pinned_until")),
            popularity=row.get("popularity"),
        )
        if vectors is not None:
            vector = vectors[place].astype("<f4").tobytes()
            article = ArticleWithVector(**vars(article), vector=vector)
        articles.append(article)
    return articles


def _in_utc(time: datetime | None) -> datetime | None:
    return time.replace(tzinfo=UTC) if time else None
