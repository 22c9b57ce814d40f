"""Editors' pins, boosts and figures of popularity. Embargoes are in articles.py."""

import math
import sqlite3
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from fednews.server.config.durations import DAY, duration
from fednews.server.service.state import State, fact, set_fact
from fednews.shared.configuration.arguments import number
from fednews.shared.errors import InputError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.article import Article
from fednews.shared.gateway.signals import MAX_BOOST, MAX_ENTRIES, MAX_PINS

DEFAULT_BOOST = 1.0
POPULARITY_SECONDS = DAY  # for which a figure counts, unless an editor says otherwise
MAX_POPULAR = 200  # articles whose popularity is published
REVISION = "editorial_revision"  # the fact that counts changes
Kind = Literal["pin", "boost", "popularity", "embargo"]
Until = datetime | str
_CHOOSE = """INSERT INTO editorial VALUES (?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET until = excluded.until, value = excluded.value"""
_IS_LISTED = "SELECT 1 FROM articles WHERE id = ? AND standing IN ('live', 'held')"


class Choice(NamedTuple):
    """One thing that an editor has done to one article."""

    kind: Kind
    id: str
    until: datetime
    value: float  # the size of a boost, or the figure of popularity


def pin(state: State, id_: str, until: Until) -> Choice:
    """Put an article at the top of every feed until then, above those that were pinned before."""
    choice = Choice("pin", id_, moment(until), 0)
    with state.database.writing() as db:
        remove(db, "pin", id_)
        _choose_within(db, choice, MAX_PINS)
    return choice


def boost(state: State, id_: str, until: Until, by: float = DEFAULT_BOOST) -> Choice:
    """Add to an article's score in every feed until then. A negative amount lowers it."""
    if not 0 < abs(number("by", by)) <= MAX_BOOST:
        raise InputError(f"by must be from -{MAX_BOOST:g} to {MAX_BOOST:g}, and not 0")
    choice = Choice("boost", id_, moment(until), float(by))
    with state.database.writing() as db:
        _choose_within(db, choice, MAX_ENTRIES)
    return choice


def clear(state: State, id_: str) -> int:
    """End an article's pin, boost and popularity now, and return how many of them it had."""
    kinds: list[Kind] = ["pin", "boost", "popularity"]
    with state.database.writing() as db:
        count = sum(remove(db, kind, id_) for kind in kinds)
    if not count:
        raise InputError(f"the article {id_!r} has no pin, boost or popularity")
    return count


def set_popularity(
    state: State, figures: Mapping[str, float], until: Until | None = None
) -> dict[str, int]:
    """Replace all figures of popularity, such as page views, by these, by article's id or URL.

    They count for a day, or `until` then. They are outside the privacy guarantee.
    """
    ends = moment(until) if until else _popularity_ends()
    with state.database.writing() as db:
        listed = db.execute(
            "SELECT url, id FROM articles WHERE standing IN ('live', 'held')"
        ).fetchall()
        ids = dict(listed) | {id_: id_ for _, id_ in listed}
        known = [key for key in figures if key and key in ids]
        if figures and not known:
            example = next(iter(figures))
            raise InputError(f"no live article has any of these ids or URLs, such as {example!r}")
        db.execute("DELETE FROM editorial WHERE kind = 'popularity'")
        _mark_changed(db)
        for key in known:
            choose(db, Choice("popularity", ids[key], ends, _figure(key, figures[key])))
    return {"set": len(known), "unknown": len(figures) - len(known)}


def choices(state: State) -> list[Choice]:
    """Return all that is in force, embargoes too, by kind and then the latest first."""
    query = "SELECT * FROM editorial WHERE until > ? ORDER BY kind, rowid DESC"
    with state.database.reading() as db:
        rows = db.execute(query, (time.time(),)).fetchall()
    return [
        Choice(kind, id_, datetime.fromtimestamp(until, UTC), value)
        for kind, id_, until, value in rows
    ]


def moment(until: Until) -> datetime:
    """Return a time in the future, given as itself, in ISO 8601, or as a length like 6h."""
    found = _parsed(until) if isinstance(until, str) else until
    if not isinstance(found, datetime) or found.tzinfo is None:
        raise InputError(
            f"{str(until)!r} needs its time zone, like 2030-03-04T09:00+01:00 or 2030-03-04T08:00Z"
        )
    if not 0 < found.timestamp() - time.time() <= duration("100y"):
        raise InputError(f"{str(until)!r} has already passed, or is over 100 years away")
    return found.astimezone(UTC)


def choose(db: sqlite3.Connection, choice: Choice) -> None:
    """Store a choice, in place of the article's earlier one of that kind."""
    db.execute(_CHOOSE, (choice.kind, choice.id, choice.until.timestamp(), choice.value))
    _mark_changed(db)


def choose_from_fields(db: sqlite3.Connection, article: Article) -> None:
    """Store the pin and the popularity that an article carries, as from a table's columns."""
    if article.pinned_until and article.pinned_until.timestamp() > time.time():
        choose(db, Choice("pin", article.id, article.pinned_until, 0))
    if article.popularity is not None:
        figure = _figure(article.id, article.popularity)
        choose(db, Choice("popularity", article.id, _popularity_ends(), figure))


def remove(db: sqlite3.Connection, kind: Kind, id_: str) -> bool:
    """End an article's choice of this kind, and return whether it had one in force."""
    delete = "DELETE FROM editorial WHERE kind = ? AND id = ? RETURNING until"
    removed = db.execute(delete, (kind, id_)).fetchall()
    _mark_changed(db)
    return any(until > time.time() for [until] in removed)


def public_file(db: sqlite3.Connection, now: float) -> pb.Editorial:
    """Return what devices are told. It names live articles only, and so none under embargo."""

    def entries(kind: Kind, order: str, most: int) -> list[pb.Editorial.Entry]:
        rows = db.execute(
            "SELECT id, until, value FROM editorial WHERE kind = ? AND until > ? AND EXISTS"
            " (SELECT 1 FROM articles WHERE articles.id = editorial.id AND +standing = 'live')"
            f" ORDER BY {order} DESC LIMIT ?",
            (kind, now, most),
        )
        return [pb.Editorial.Entry(id=id_, until=until, score=value) for id_, until, value in rows]

    popular = [each for each in entries("popularity", "value", MAX_POPULAR) if each.score > 0]
    largest = max((each.score for each in popular), default=1)
    for each in popular:
        # The most popular gains 1. The root keeps one runaway story from flattening the others.
        each.score = round(math.sqrt(each.score / largest), 2)
    return pb.Editorial(
        pins=entries("pin", "rowid", MAX_PINS),
        boosts=entries("boost", "rowid", MAX_ENTRIES),
        popularity=popular,
    )


def _choose_within(db: sqlite3.Connection, choice: Choice, most: int) -> None:
    """Store a choice, unless its article is not there or too many of its kind are in force."""
    if not db.execute(_IS_LISTED, (choice.id,)).fetchone():
        raise InputError(f"no live or embargoed article has the id {choice.id!r}")
    query = "SELECT id FROM editorial WHERE kind = ? AND until > ? AND id != ?"
    others = db.execute(query, (choice.kind, time.time(), choice.id)).fetchall()
    if sum(bool(db.execute(_IS_LISTED, other).fetchone()) for other in others) >= most:
        raise InputError(f"{most:,} articles have a {choice.kind} already; clear one first")
    choose(db, choice)


def _parsed(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text.strip().upper())
    except ValueError:
        pass
    try:
        return datetime.fromtimestamp(math.ceil(time.time() + duration(text)), UTC)
    except InputError:
        raise InputError(
            f"{text!r} must be a time like 2030-03-04T09:00+01:00, or a length like 6h or 2d"
        ) from None


def _popularity_ends() -> datetime:
    return datetime.fromtimestamp(int(time.time()) + POPULARITY_SECONDS, UTC)


def _figure(id_: str, figure: float) -> float:
    if not 0 <= number(f"the popularity of {id_!r}", figure) < math.inf:
        raise InputError(f"the popularity of {id_!r} must be 0 or more, not {figure}")
    return float(figure)


def _mark_changed(db: sqlite3.Connection) -> None:
    set_fact(db, REVISION, (fact(db, REVISION) or 0) + 1)
