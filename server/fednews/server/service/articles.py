"""The operator's catalogue. An article is live, retired, or gone from the public files too."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import numpy as np

from fednews.server.service.state import State, fact, set_fact, stored_settings
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.gateway.bundle import MAX_LIVE_ARTICLES, Article, ArticleWithVector

_LATEST = "SELECT number, standing FROM articles WHERE id = ? ORDER BY number DESC"
MAX_WITH_RECALL = 2_000_000
_FIELDS = "id, title, category, url, vector, published"
_INSERT = f"INSERT INTO articles ({_FIELDS}) VALUES (?, ?, ?, ?, ?, ?)"
_RETIRE = "UPDATE articles SET standing = 'retired' WHERE standing = 'live' AND "


def add(
    state: State, articles: Sequence[Article], *, correct: bool = True, restore: bool = False
) -> dict[str, int]:
    """Add new articles, and correct known ones. A retired one comes back only with `restore`."""
    now = int(time.time())
    counts = Counter(dict.fromkeys(["added", "corrected", "unchanged", "still_retired"], 0))

    def stated_time(article: Article) -> int | None:
        """A time that has not yet come counts as none."""
        if article.published and article.published.timestamp() <= now:
            return max(0, int(article.published.timestamp()))
        return None

    def time_if_new(article: Article) -> int:
        stated = stated_time(article)
        return now if stated is None else stated

    with state.database.writing() as db:
        width = fact(db, "vector_width")
        for article in sorted(articles, key=time_if_new):
            texts = (article.id, article.title, article.category, article.url)
            row = (*texts, _vector(article), time_if_new(article))
            number, standing = db.execute(_LATEST, (article.id,)).fetchone() or (None, None)
            if standing == "live":
                query = f"SELECT {_FIELDS} FROM articles WHERE number = ?"
                old = db.execute(query, (number,)).fetchone()
                if _vector(article) is None:
                    row = (*texts, old[-2], row[-1])
                if stated_time(article) is None:
                    row = (*row[:-1], old[-1])
                if row == old or not correct:
                    counts["unchanged"] += 1
                    continue
                db.execute(_RETIRE + "number = ?", (number,))
            elif standing and not restore:
                counts["still_retired"] += 1
                continue
            _require_vector(article.id, row[-2], width)
            counts["corrected" if standing == "live" else "added"] += 1
            db.execute(_INSERT, row)
            db.execute("INSERT OR IGNORE INTO categories (name) VALUES (?)", (article.category,))
        most = MAX_WITH_RECALL if stored_settings(db).recall else MAX_LIVE_ARTICLES
        if (live := count_live(db)) > most:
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
            db.execute(_RETIRE + "number = ?", row[:1])
        if older_than is not None:
            db.execute(_RETIRE + "published < ?", (time.time() - older_than,))
        if (live := count_live(db)) < before:
            _mark_changed(db)
    return {"retired": before - live, "live": live}


def date_back(db: sqlite3.Connection, now: int) -> None:
    """Correct the live articles that are dated after `now`, which would stay the newest."""
    retiring = _RETIRE + "published > ? RETURNING number, id, title, category, url, vector"
    if rows := sorted(db.execute(retiring, (now,))):
        db.executemany(_INSERT, [(*row[1:], now) for row in rows])
        _mark_changed(db)


def count_live(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT count() FROM articles WHERE standing = 'live'").fetchone()[0])


def select(db: sqlite3.Connection, condition: str, *values: object) -> list[Article]:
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


def _vector(article: Article) -> bytes | None:
    return article.vector if isinstance(article, ArticleWithVector) else None


def _require_vector(id_: str, vector: bytes | None, width: int | None) -> None:
    if width and len(vector or b"") != 4 * width:
        raise InputError(
            f"this server reads articles' own vectors, of {width} values, and {id_!r} has "
            f"{len(vector or b'') // 4 or 'none'}; give them as vectors. Nothing was added"
        )


def _mark_changed(db: sqlite3.Connection) -> None:
    set_fact(db, "revision", (fact(db, "revision") or 0) + 1)
