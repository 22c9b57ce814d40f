"""The operator's catalogue.

An article is held under embargo, live, retired, or gone from the public files too.
"""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np

from fednews.server.config.durations import DAY
from fednews.server.service import editorial
from fednews.server.service.editorial import Choice, Until
from fednews.server.service.state import State, fact, set_fact, stored_settings
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.gateway.article import (
    Article,
    ArticleWithVector,
    extra_as_json,
    extra_from_json,
    require_fit_details,
    shortened,
)
from fednews.shared.gateway.bundle import MAX_LIVE_ARTICLES

MAX_WITH_RECALL = 2_000_000  # live articles, if devices search them and do not sync them all
# A departed article's row stops a file that still lists it from bringing it back. The row is kept
# for this long after the last such file: longer if someone took the article down by name.
REMEMBERED_SECONDS = 30 * DAY
TAKEN_DOWN_SECONDS = 730 * DAY
Outcome = Literal["added", "corrected", "unchanged", "still_retired", "embargoed"]


class _Row(NamedTuple):
    """An article as it is stored."""

    id: str
    title: str
    category: str
    url: str
    vector: bytes | None
    published: int
    summary: str
    image: str
    extra: str
    added: float


# A row's standing is 'held', 'live', 'retired' or 'gone'. Correcting an article adds a row.
_LATEST = "SELECT number, standing FROM articles WHERE id = ? ORDER BY number DESC"
_FIELDS = ", ".join(_Row._fields)
_INSERT = f"INSERT INTO articles ({_FIELDS}, standing) VALUES ({'?, ' * len(_Row._fields)}?)"
# A held article is in no public file, and so has none to stay in.
_RETIRE = """UPDATE articles SET standing = iif(standing = 'live', 'retired', 'gone'),
    remembered = ? WHERE standing IN ('live', 'held') AND """
_UNDER_EMBARGO = "SELECT id FROM editorial WHERE kind = 'embargo' AND until > ?"


def add(
    state: State, articles: Sequence[Article], *, correct: bool = True, restore: bool = False
) -> dict[str, int]:
    """Add new articles and correct known ones, and return how many had each outcome.

    A retired article comes back only with `restore`. One under embargo is held until its time.
    """
    now = time.time()
    counts = Counter(dict.fromkeys(["added", "corrected", "unchanged", "still_retired"], 0))
    with state.database.writing() as db:
        batch = _Batch(db, now, correct=correct, restore=restore)
        for article in sorted(articles, key=lambda article: _time_if_new(article, now)):
            counts[batch.add(article)] += 1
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
    retired = 0
    with state.database.writing() as db:
        for id_ in ids:
            if not (row := db.execute(_LATEST, (id_,)).fetchone()):
                raise InputError(f"no article has the id {id_!r}; none was retired")
            number, _ = row
            retired += db.execute(_RETIRE + "number = ?", (TAKEN_DOWN_SECONDS, number)).rowcount
        if older_than is not None:
            terms = REMEMBERED_SECONDS, time.time() - older_than
            retired += db.execute(_RETIRE + "standing = 'live' AND published < ?", terms).rowcount
        if retired:
            _mark_changed(db)
        return {"retired": retired, "live": count_live(db)}


def retire_old(state: State, age: float, keep: int) -> int:
    """Retire the articles that are over `age` seconds old and have been replaced; count them.

    One has been replaced once `keep` live articles have arrived after it. So a quiet week empties
    no feed, and a catalogue that was given once stays whole, however old it is.
    """
    now = time.time()
    with state.database.writing() as db:
        arrived_before = now
        if keep:
            query = "SELECT added FROM articles WHERE standing = 'live' ORDER BY added DESC"
            last_kept = db.execute(f"{query} LIMIT 1 OFFSET ?", (keep - 1,)).fetchone()
            if not last_kept:
                return 0
            [arrived_before] = last_kept
        retiring = _RETIRE + "standing = 'live' AND published < ? AND added < ?"
        retired = db.execute(retiring, (REMEMBERED_SECONDS, now - age, arrived_before)).rowcount
        if retired:
            _mark_changed(db)
    return retired


def forget_departed(state: State) -> list[str]:
    """Delete the rows of articles that left long ago, and return their titles.

    The editors' choices that have ended are deleted too.
    """
    now = time.time()
    with state.database.writing() as db:
        db.execute(
            "UPDATE articles SET last_seen = ? WHERE standing = 'gone' AND last_seen IS NULL",
            (now,),
        )
        # The last row stays, as its number would be used again, and files are known by numbers.
        deleted = db.execute(
            "DELETE FROM articles WHERE standing = 'gone'"
            " AND last_seen + coalesce(remembered, ?) < ?"
            " AND number < (SELECT max(number) FROM articles) RETURNING title",
            (TAKEN_DOWN_SECONDS, now),
        ).fetchall()
        db.execute("DELETE FROM editorial WHERE until < ?", (now,))
    return [title for [title] in deleted]


def embargo(state: State, id_: str, until: Until) -> str:
    """Keep an article out of all public files until then, whether or not it has arrived yet.

    The result is what it now is: "not yet added", "held", "retired", or "withdrawn" if it was live.
    """
    with state.database.writing() as db:
        _, standing = db.execute(_LATEST, (id_,)).fetchone() or (None, None)
        _hold(db, id_, editorial.moment(until))
    return {None: "not yet added", "held": "held", "live": "withdrawn"}.get(standing, "retired")


def lift_embargo(state: State, id_: str) -> None:
    """End an embargo now, before its time."""
    with state.database.writing() as db:
        if not editorial.remove(db, "embargo", id_):
            raise InputError(f"the article {id_!r} is under no embargo")
    release_due(state)


def release_due(state: State) -> None:
    """Publish the articles whose embargo is over, as of now."""
    now = time.time()
    is_due = f"standing = 'held' AND id NOT IN ({_UNDER_EMBARGO})"
    with state.database.reading() as db:
        if not db.execute(f"SELECT 1 FROM articles WHERE {is_due}", (now,)).fetchone():
            return
    with state.database.writing() as db:
        _publish_again(db, now, is_due)


def date_back(db: sqlite3.Connection, now: int) -> None:
    """Correct the live articles that are dated after `now`, which would stay the newest."""
    _publish_again(db, now, "standing = 'live' AND published > ?")


def count_live(db: sqlite3.Connection) -> int:
    """Return how many articles are live."""
    return int(db.execute("SELECT count() FROM articles WHERE standing = 'live'").fetchone()[0])


def select(db: sqlite3.Connection, condition: str, *values: object) -> list[Article]:
    """Return the articles that meet an SQL `condition`, in the order that they were added."""
    query = f"SELECT {_FIELDS} FROM articles WHERE {condition} ORDER BY number"
    found: list[Article] = []
    for row in map(_Row._make, db.execute(query, values)):
        article = Article(
            id=row.id,
            title=row.title,
            category=row.category,
            url=row.url,
            published=datetime.fromtimestamp(row.published, UTC),
            summary=row.summary,
            image=row.image,
            extra=extra_from_json(row.extra),
        )
        found.append(
            ArticleWithVector(**vars(article), vector=row.vector) if row.vector else article
        )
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


class _Batch:
    """One call's additions, inside its transaction."""

    def __init__(self, db: sqlite3.Connection, now: float, correct: bool, restore: bool) -> None:
        self._db = db
        self._now = now
        self._correct = correct
        self._restore = restore
        self._width = fact(db, "vector_width")
        self._embargoed = {id_ for [id_] in db.execute(_UNDER_EMBARGO, (now,))}

    def add(self, article: Article) -> Outcome:
        """Add or correct one article, with the editors' choices that it carries."""
        db = self._db
        require_fit_details(article)
        number, standing = db.execute(_LATEST, (article.id,)).fetchone() or (None, None)
        is_listed = standing in ("live", "held")
        if is_listed and not self._correct:
            return "unchanged"
        if standing and not (is_listed or self._restore):
            db.execute("UPDATE articles SET last_seen = NULL WHERE number = ?", (number,))
            return "still_retired"

        if article.embargo and article.embargo.timestamp() > self._now:
            _hold(db, article.id, article.embargo)
            self._embargoed.add(article.id)
        editorial.choose_from_fields(db, article)
        is_held = article.id in self._embargoed
        row = self._row(article)
        if is_listed:
            query = f"SELECT {_FIELDS} FROM articles WHERE number = ?"
            old = _Row(*db.execute(query, (number,)).fetchone())
            row = self._as_correction(article, row, old)
            if row == old:
                return "embargoed" if is_held else "unchanged"
            db.execute(_RETIRE + "number = ?", (0, number))
        _require_vector(article.id, row.vector, self._width)
        _insert(db, row, "held" if is_held else "live")
        if is_held:
            return "embargoed"
        return "corrected" if is_listed else "added"

    def _row(self, article: Article) -> _Row:
        return _Row(
            id=article.id,
            title=article.title,
            category=article.category,
            url=article.url,
            vector=_vector(article),
            published=_time_if_new(article, self._now),
            summary=shortened(article.summary),
            image=article.image,
            extra=extra_as_json(article.extra),
            added=self._now,
        )

    def _as_correction(self, article: Article, row: _Row, old: _Row) -> _Row:
        """A correction keeps the vector and the time, if it does not state them."""
        stated = _stated_time(article, self._now)
        return row._replace(
            vector=old.vector if row.vector is None else row.vector,
            published=old.published if stated is None else stated,
            added=old.added,
        )


def _insert(db: sqlite3.Connection, row: _Row, standing: Literal["live", "held"]) -> None:
    db.execute(_INSERT, (*row, standing))
    if standing == "live":  # the numbers of categories are in the public files
        db.execute("INSERT OR IGNORE INTO categories (name) VALUES (?)", (row.category,))


def _hold(db: sqlite3.Connection, id_: str, until: datetime) -> None:
    """Store an embargo, and take the article out of the public files, with its earlier versions."""
    editorial.choose(db, Choice("embargo", id_, until, 0))
    withdrawn = db.execute(
        "UPDATE articles SET standing = iif(standing = 'live', 'held', 'gone')"
        " WHERE id = ? AND +standing IN ('live', 'retired')",
        (id_,),
    )
    if withdrawn.rowcount:
        _mark_changed(db)


def _publish_again(db: sqlite3.Connection, now: float, condition: str) -> None:
    """Replace the rows that meet a condition, whose ? is `now`, by live ones that are dated now."""
    rows = db.execute(f"{_RETIRE} {condition} RETURNING number, {_FIELDS}", (0, now)).fetchall()
    for _, *fields in sorted(rows):
        _insert(db, _Row(*fields)._replace(published=int(now), added=now), "live")
    if rows:
        _mark_changed(db)


def _stated_time(article: Article, now: float) -> int | None:
    """Return the article's own time of publication, unless it has none or that has not yet come."""
    if article.published and article.published.timestamp() <= now:
        return max(0, int(article.published.timestamp()))
    return None


def _time_if_new(article: Article, now: float) -> int:
    stated = _stated_time(article, now)
    return int(now) if stated is None else stated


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
