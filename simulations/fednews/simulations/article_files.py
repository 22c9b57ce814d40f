"""An operator's articles, from a table, a feed or MIND's news.tsv."""

from datetime import UTC
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.shared.errors import InputError
from fednews.shared.gateway.bundle import MAX_LIVE_ARTICLES, Article, ArticleWithVector
from fednews.simulations.data import files
from fednews.simulations.data.account import Account
from fednews.simulations.data.delimited import HEADER_ROWS, TextFile
from fednews.simulations.data.feeds import read_feed
from fednews.simulations.data.options import NONE, DataOptions
from fednews.simulations.data.tables.article_table import read_articles
from fednews.simulations.data.tables.ids import as_id
from fednews.simulations.data.tables.names import ARTICLE_NAMES, matching, plain
from fednews.simulations.data.tables.sources import WORKBOOKS
from fednews.simulations.data.tables.table import Table
from fednews.simulations.data.tables.times import with_publication_times
from fednews.simulations.data.vectors import vectors_from
from fednews.simulations.mind import read_news

MAX_BYTES = 500_000_000
MAX_FEED_BYTES = 20_000_000
MAX_LENGTHS = {"id": 1000, "title": 1000, "category": 200, "url": 2000}
_CONTROL = r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f]"


class ArticleFile(NamedTuple):
    """A file's articles, and an account of how each file was read."""

    articles: list[Article]
    accounts: list[Account]


def read_article_file(path: Path | str, **options: Any) -> list[Article]:
    """Return a file's articles. `options` are columns, date_order, vectors and max_left_out."""
    return read_catalogue(path, DataOptions.resolve(**options)).articles


def read_catalogue(path: Path | str, options: DataOptions) -> ArticleFile:
    """Return a file's articles, without those that cannot be used, and say what was done."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes")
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
        [path], ARTICLE_NAMES, own=options.column_names, max_left_out=options.max_left_out
    )
    columns = {"title": table.require("title"), "url": table.find("url")}
    columns["id"] = table.find("id") if columns["url"] else table.require("id")
    rows = read_articles(table, columns, options)
    rows = with_publication_times(table.file, rows, options.date_order, refuse_ambiguous=True)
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
    for name in MAX_LENGTHS:
        text = (pl.col(name) if name in rows else pl.lit("")).cast(pl.String).fill_null("")
        text = text.str.replace_all(_CONTROL, "").str.replace_all(r"\s+", " ").str.strip_chars()
        rows = rows.with_columns(text.alias(name))
    return rows.with_columns(
        id=pl.coalesce(as_id("id"), "url"), category=pl.col("category").str.to_lowercase()
    )


def _with_web_links(file: TextFile, rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out the articles whose link has another scheme, and blank the links that have none."""
    url = pl.col("url")
    is_web = url.str.contains("(?i)^https?://")
    cause = "the url {url!r} must start with http:// or https://"
    rows = file.leave_out(rows, ~is_web & url.str.contains(r"^[\w+-]+:"), cause)
    partial = rows.filter(~is_web & (url != ""))
    if len(partial):
        example = file.describe(partial.row(0, named=True), cause)
        file.account.note(
            f"articles that were kept without their link: {len(partial):,}; {example}"
        )
        rows = rows.with_columns(url=pl.when(is_web).then(url).otherwise(pl.lit("")))
    return rows


def _articles(rows: pl.DataFrame, vectors: NDArray[np.float32] | None) -> list[Article]:
    times = rows["published"] if "published" in rows else [None] * len(rows)
    texts = rows.select("id", "title", "category", "url").iter_rows()
    articles: list[Article] = []
    for place, ((id_, title, category, url), time) in enumerate(zip(texts, times, strict=True)):
        published = time.replace(tzinfo=UTC) if time else None
        fields = id_, title, category, url, published
        if vectors is None:
            articles.append(Article(*fields))
        else:
            articles.append(ArticleWithVector(*fields, vectors[place].astype("<f4").tobytes()))
    return articles
