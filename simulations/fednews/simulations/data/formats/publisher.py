"""A publisher's own log: a table of events and, if there is one, a table of articles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.simulations.data import files
from fednews.simulations.data.building import (
    Format,
    ListedArticles,
    articles_of_log,
    build_articles,
)
from fednews.simulations.data.events import log_of_events
from fednews.simulations.data.files import Place
from fednews.simulations.data.options import NONE, DataOptions
from fednews.simulations.data.tables import finding
from fednews.simulations.data.tables.article_table import read_articles
from fednews.simulations.data.tables.event_table import read_events
from fednews.simulations.data.tables.ids import as_id
from fednews.simulations.data.tables.names import (
    ARTICLE_NAMES,
    EVENT_NAMES,
    LABEL_NAMES,
    Names,
    matching,
)
from fednews.simulations.data.tables.table import Table, first_item
from fednews.simulations.data.tables.times import with_publication_times
from fednews.simulations.data.vectors import FROM_PICKLE, vector_file_in, vectors_from
from fednews.simulations.log import Log

FindFiles = Callable[[Place, DataOptions], list[Place]]


@dataclass(frozen=True)
class Tables:
    """A format of two tables. Public data sets of this shape differ only in these fields."""

    event_files: FindFiles
    article_files: FindFiles = lambda place, options: []
    event_names: Names = field(default_factory=lambda: {**EVENT_NAMES, "clicked": LABEL_NAMES})
    header: Sequence[str] = ()  # of the events, if their files have none
    only_clicks: bool = False

    def articles(self, place: Place, options: DataOptions) -> ListedArticles:
        """Return the table of articles, or else the articles that the events name."""
        if parts := self.article_files(place, options):
            articles = self._listed(parts, options)
            place = files.above(parts[0]) if len(parts) == 1 else place
        else:
            table = self._events(place, options)
            articles = _articles_in_events(table, options)
        if articles.vectors is not None or options.vectors:
            return articles
        file = vector_file_in(place)
        return with_vectors(articles, file) if file else articles

    def log(self, place: Place, articles: Articles, options: DataOptions) -> Log:
        """Return the events as impressions."""
        table = self._events(place, options)
        assert isinstance(articles, ListedArticles)
        if articles.is_from_log:
            table.count_as_used(_article_columns(table, options))
        events = read_events(table, options, self.only_clicks)
        accounts = articles.accounts
        used = {name for each in (table.file.account, *accounts) for name in each.files}
        unused = [c.name for c in files.children(place) if c.is_file() and c.name not in used]
        table.file.account.unused_files = unused
        if articles.vectors is None and any(name.endswith((".pickle", ".pkl")) for name in unused):
            table.file.account.note(FROM_PICKLE)
        return log_of_events(table.file, events, articles)

    def _events(self, place: Place, options: DataOptions) -> Table:
        if options.events:
            parts = finding.matching_pattern(place, options.events)
        else:
            parts = self.event_files(place, options)
        if not parts:
            raise InputError(f"{place} has no file of events; set events to its name")
        return Table(
            parts,
            self.event_names,
            own=options.column_names,
            max_left_out=options.max_left_out,
            header=self.header,
        )

    def _listed(self, parts: list[Place], options: DataOptions) -> ListedArticles:
        table = Table(
            parts,
            _article_names(options),
            own=options.column_names,
            max_left_out=options.max_left_out,
        )
        columns = {"id": table.require("id"), "title": table.find("title")}
        rows = read_articles(table, columns, options)
        if not (columns["title"] or "vector" in rows or options.vectors or table.is_named("title")):
            _require_no_title(table)
        rows = with_publication_times(table.file, rows, options.date_order)
        return build_articles(table.file, rows)


def with_vectors(articles: ListedArticles, source: Place) -> ListedArticles:
    """Return the articles with their vectors from a file."""
    vectors, account = vectors_from(source, articles.ids, articles.rows, articles.file_rows)
    return replace(articles, vectors=vectors, accounts=(*articles.accounts, account))


def _articles_in_events(table: Table, options: DataOptions) -> ListedArticles:
    """Return the articles that the events name, each with its first title and category."""
    columns = {"id": table.require("article"), **_article_columns(table, options)}
    rows = table.take(columns, lists=["category"]).with_columns(as_id("id")).drop_nulls("id")
    if "category" in rows:
        rows = rows.with_columns(category=first_item(rows["category"]))
    rows = rows.group_by("id").agg(pl.all().drop_nulls().first())
    return articles_of_log(table.file, rows)


def _article_columns(table: Table, options: DataOptions) -> dict[str, str]:
    """Return the events' columns that describe the article."""
    usual = {"title": [*ARTICLE_NAMES["title"], "page_title"], "category": ["category", "section"]}
    own = {role: [name] for role, name in options.column_names.items() if role in usual}
    found = {role: matching(table.header, names) for role, names in (usual | own).items()}
    return {role: columns[0] for role, columns in found.items() if columns}


def _article_names(options: DataOptions) -> Names:
    """Return what each column of a table of articles may be called.

    The events' column for the article may be called the same in the table of articles.
    """
    own = options.column_names.get("article")
    if not own:
        return ARTICLE_NAMES
    return {**ARTICLE_NAMES, "id": [own, *ARTICLE_NAMES["id"]]}


def _require_no_title(table: Table) -> None:
    """Refuse a table with an unused column of prose, which may be titles by another name."""
    for column in table.file.account.unused_columns:
        if table.dtype(column) == pl.String:
            sample = table.sample(column)["value"]
            is_prose = sample.str.contains(r"\p{L}\s+\S+\s|[\p{Han}\p{Thai}]{4}")
            if 2 * is_prose.sum() > len(sample):
                raise InputError(
                    f"{table.file.path} has no column for title, but {column!r} looks like one. "
                    f"Set columns to title={column}, or to title={NONE}"
                )


def _event_files(place: Place, options: DataOptions) -> list[Place]:
    advice = "Set events to the name of the one to read, or to a pattern for several"
    parts = finding.one_table(place, finding.EVENT_STEMS, advice)
    own = options.column_names
    names = {
        role: [own[role]] if role in own else EVENT_NAMES[role]
        for role in ("reader", "article", "time")
    }
    other = _another_table(place, names, known=parts) if parts else None
    if other:
        raise InputError(
            f"{place} has competing tables of events: {parts[0].name}, {other.name}. {advice}"
        )
    return parts


def _article_files(place: Place, options: DataOptions) -> list[Place]:
    """Return the parts of the table of articles. Splits may share one, in the folder above."""
    advice = "Keep only one of them there"
    parts = finding.one_table(place, finding.ARTICLE_STEMS, advice)
    parts = parts or finding.one_table(files.above(place), ["articles"], advice)
    if parts:
        return parts
    title = options.column_names.get("title")
    names = {
        "id": _article_names(options)["id"],
        "title": [title] if title else ARTICLE_NAMES["title"],
    }
    # A table under any other name serves, unless it is the events themselves.
    events = [part for table in finding.tables_named(place, finding.EVENT_STEMS) for part in table]
    other = _another_table(place, names, events)
    return [other] if other else []


def _another_table(place: Place, names: Names, known: list[Place]) -> Place | None:
    """Return a table that has these columns, and is none of the `known` files."""
    others = (each for each in files.children(place) if str(each) not in map(str, known))
    tables = filter(finding.is_table, others)
    return next((each for each in tables if finding.has_columns(each, names)), None)


_TABLES = Tables(_event_files, _article_files)
FORMAT = Format(
    articles=_TABLES.articles,
    log=_TABLES.log,
    is_at=lambda place: bool(finding.tables_named(place, finding.EVENT_STEMS)),
    has_own_catalogue=True,
    files="a table named events, clicks or interactions, or RecBole's *.inter",
)
