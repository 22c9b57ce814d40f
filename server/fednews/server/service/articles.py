"""The operator's catalogue. An article is live, retired, or gone from the public files too."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np

from fednews.server.service.state import State, fact, set_fact, stored_settings
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.gateway.bundle import MAX_LIVE_ARTICLES, Article, ArticleWithVector

MAX_WITH_RECALL = 2_000_000  # live articles, if devices search them and do not sync them all
# A row's standing is 'live', 'retired' or 'gone'. Correcting an article adds a row.
_LATEST = "SELECT number, standing FROM articles WHERE id = ? ORDER BY number DESC"
_FIELDS = "id, title, category, url, vector, published"
_INSERT = f"INSERT INTO articles ({_FIELDS}) VALUES (?, ?, ?, ?, ?, ?)"
_RETIRE = "UPDATE articles SET standing = 'retired' WHERE standing = 'live' AND "


class _Row(NamedTuple):
    """An article as it is stored, in the order of _FIELDS."""

    id: str
    title: str
    category: str
    url: str
    vector: bytes | None
    published: int


def add(
    state: State, articles: Sequence[Article], *, correct: bool = True, restore: bool = False
) -> dict[str, int]:
    """Add new articles and correct known ones, and return how many had each outcome.

    A retired article comes back only with `restore`.
    """
    now = int(time.time())
    counts = Counter(dict.fromkeys(["added", "corrected", "unchanged", "still_retired"], 0))
    with state.database.writing() as db:
        width = fact(db, "vector_width")
        for article in sorted(articles, key=lambda article: _time_if_new(article, now)):
            outcome = _add_one(db, article, now=now, width=width, correct=correct, restore=restore)
            counts[outcome] += 1
        most = MAX_WITH_RECALL if stored_settings(db).recall else MAX_LIVE_ARTICLES
        live = count_live(db)
        if live > most:
            raise InputError(
                f"that would make {live:,} live articles, and the limit is {most:,}; "
                "retire some first"
            )
        if counts["added"] or counts["corrected"]:
            _mark_changed(db)
    return {**counts, "live": live}


def retire(
    state: State, ids: Iterable[str] = (), older_than: float | None = None
) -> dict[str, int]:
    """Retire these articles, and those published more than `older_than` seconds ago."""
    with state.database.writing() as db:
        before = count_live(db)
        for id_ in ids:
            if not (row := db.execute(_LATEST, (id_,)).fetchone()):
                raise InputError(f"no article has the id {id_!r}; none was retired")
            number, _ = row
            db.execute(_RETIRE + "number = ?", (number,))
        if older_than is not None:
            db.execute(_RETIRE + "published < ?", (time.time() - older_than,))
        live = count_live(db)
        if live < before:
            _mark_changed(db)
    return {"retired": before - live, "live": live}


def date_back(db: sqlite3.Connection, now: int) -> None:
    """Correct the live articles that are dated after `now`, which would stay the newest."""
    retiring = _RETIRE + "published > ? RETURNING number, id, title, category, url, vector"
    if rows := sorted(db.execute(retiring, (now,))):
        db.executemany(_INSERT, [(*fields, now) for _, *fields in rows])
        _mark_changed(db)


def count_live(db: sqlite3.Connection) -> int:
    """Return how many articles are live."""
    return int(db.execute("SELECT count() FROM articles WHERE standing = 'live'").fetchone()[0])


def select(db: sqlite3.Connection, condition: str, *values: object) -> list[Article]:
    """Return the articles that meet an SQL `condition`, in the order that they were added."""
    query = f"SELECT {_FIELDS} FROM articles WHERE {condition} ORDER BY number"
    found: list[Article] = []
    for id_, title, category, url, vector, published in db.execute(query, values):
        fields = id_, title, category, url, datetime.fromtimestamp(published, UTC)
        found.append(ArticleWithVector(*fields, vector) if vector else Article(*fields))
    return found


def as_columns(rows: Sequence[Article]) -> Articles:
    """Return the articles as a news model takes them, with their vectors if all have one."""
    vectors = None
    own = [_vector(article) or b"" for article in rows]
    if len(set(map(len, own))) == 1 and own[0]:
        vectors = np.frombuffer(bytearray().join(own), "<f4").reshape(len(rows), -1)
    ids = [article.id for article in rows]
    categories = [article.category for article in rows]
    return Articles(ids, categories, [article.title for article in rows], vectors=vectors)


def _add_one(
    db: sqlite3.Connection,
    article: Article,
    *,
    now: int,
    width: int | None,
    correct: bool,
    restore: bool,
) -> Literal["added", "corrected", "unchanged", "still_retired"]:
    row = _Row(
        id=article.id,
        title=article.title,
        category=article.category,
        url=article.url,
        vector=_vector(article),
        published=_time_if_new(article, now),
    )
    number, standing = db.execute(_LATEST, (article.id,)).fetchone() or (None, None)
    if standing == "live":
        query = f"SELECT {_FIELDS} FROM articles WHERE number = ?"
        old = _Row(*db.execute(query, (number,)).fetchone())
        # A correction keeps what it does not state.
        if row.vector is None:
            row = row._replace(vector=old.vector)
        if _stated_time(article, now) is None:
            row = row._replace(published=old.published)
        if row == old or not correct:
            return "unchanged"
        db.execute(_RETIRE + "number = ?", (number,))
    elif standing and not restore:
        return "still_retired"
    _require_vector(article.id, row.vector, width)
    db.execute(_INSERT, row)
    db.execute("INSERT OR IGNORE INTO categories (name) VALUES (?)", (article.category,))
    return "corrected" if standing == "live" else "added"


def _stated_time(article: Article, now: int) -> int | None:
    """Return the article's own time of publication, unless it has none or that has not yet come."""
    if article.published and article.published.timestamp() <= now:
        return max(0, int(article.published.timestamp()))
    return None


def _time_if_new(article: Article, now: int) -> int:
    stated = _stated_time(article, now)
    return now if stated is None else stated


def _vector(article: Article) -> bytes | None:
    return article.vector if isinstance(article, ArticleWithVector) else None


def _require_vector(id_: str, vector: bytes | None, width: int | None) -> None:
    size = len(vector or b"")
    if width and size != 4 * width:  # the values are float32
        found = size // 4 if size >= 4 else "none"
        raise InputError(
            f"this server reads articles' own vectors, of {width} values, and {id_!r} has "
            f"{found}; give them as vectors. Nothing was added"
        )


def _mark_changed(db: sqlite3.Connection) -> None:
    set_fact(db, "revision", (fact(db, "revision") or 0) + 1)
