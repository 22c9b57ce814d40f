"""What a reader was shown and clicked. It never leaves the store."""

import json
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from fednews.client import clock
from fednews.client.policy import DAY, Policy
from fednews.shared.catalogue import InputShape
from fednews.shared.gateway.bundle import headline_key

# A list that is recorded again this soon is still the same impression.
SAME_IMPRESSION_SECONDS = 3600
# Showings are counted in this many of the latest impressions, and this far down each list.
COUNTED_IMPRESSIONS = 100
COUNTED_PLACES = 100
_CLICKS = (
    "clicks JOIN impressions ON impressions.id = impression"
    " WHERE time > :oldest AND time <= :newest"
)
# The first test is there so that the index on the start of a list is used.
_SAME_LIST = "substr(shown, 1, 40) = substr(:shown, 1, 40) AND shown = :shown"
_ADD_CLICK = (
    "INSERT OR IGNORE INTO clicks (impression, article, clicked_at, title, headline)"
    " VALUES (?, ?, ?, ?, ?)"
)
Known = Callable[[list[str]], list[str]]  # picks the articles that have a vector


@dataclass(frozen=True)
class Example:
    """One impression to learn from: the clicks before it, what it showed and what was clicked."""

    history: list[str]  # oldest first
    candidates: list[str]
    clicked: list[bool]  # for each candidate
    shown_at: float  # when the impression was first recorded


class Click(NamedTuple):
    """An article that was read."""

    id: str
    title: str  # as it was then, or empty if the catalogue did not have it


class Unsent(NamedTuple):
    """The times of the clicks that an upload to a trending task reports."""

    since: float
    lone_since: float  # for a click with nothing else to choose, which goes stale sooner
    until: float


class History:
    """A reader's impressions and clicks, in the device's store.

    It works inside one transaction, and reads nothing that is past its retention.
    """

    def __init__(self, db: sqlite3.Connection, retention_days: float) -> None:
        self._db = db
        self._retention = retention_days * DAY
        self._oldest = time.time() - self._retention
        self._newest = math.inf

    @classmethod
    def for_upload(cls, db: sqlite3.Connection, policy: Policy, period_start: float) -> "History":
        """Return what an upload may read, if it is charged to a period from `period_start` on.

        Every upload that reads a click then counts all earlier ones that did. So a click never
        costs more than one budget, however often that renews.
        """
        history = cls(db, policy.retention_days)
        if policy.renew_days:
            history._oldest = max(history._oldest, period_start)
            history._newest = time.time()
        return history

    def record(
        self, shown: list[str], clicked: list[str], titles: Mapping[str, str] | None = None
    ) -> None:
        """Store an impression, or add to a recent one of the same list.

        What is added is the clicks, or another showing if there are none: an app that records a
        list, and then a click on it, has shown it once. A click on a list is stored once, and keeps
        its first time. `titles` has those of the clicked articles that are known.
        """
        self.expire()
        db = self._db
        now = time.time()
        terms = {
            "shown": json.dumps(shown),
            "oldest": self._oldest,
            "newest": self._newest,
            "recent": max(self._oldest, now - SAME_IMPRESSION_SECONDS),
        }
        earlier = db.execute(f"SELECT article FROM {_CLICKS} AND {_SAME_LIST}", terms)
        already_clicked = {article for [article] in earlier}
        query = f"SELECT max(id) FROM impressions WHERE {_SAME_LIST} AND time > :recent"
        [impression] = db.execute(query, terms).fetchone()
        if impression is None:
            insert = "INSERT INTO impressions (time, shown) VALUES (?, ?)"
            impression = db.execute(insert, (now, terms["shown"])).lastrowid
        elif not clicked:
            db.execute("UPDATE impressions SET showings = showings + 1 WHERE id = ?", (impression,))
        for article in clicked:
            if article not in already_clicked:
                title = (titles or {}).get(article, "")
                db.execute(
                    _ADD_CLICK, (impression, article, now, title, headline_key(article, title))
                )

    @property
    def is_due_to_expire(self) -> bool:
        """Whether `expire` has anything to write."""
        if not self._db.execute("SELECT 1 FROM impressions").fetchone():
            return False
        query = "SELECT 1 FROM impressions WHERE time <= ?"
        has_expired = self._db.execute(query, (self._oldest,)).fetchone()
        return bool(has_expired) or not clock.is_up_to_date(self._db)

    def expire(self) -> None:
        """Erase what is past its retention by a time that can be trusted."""
        oldest = clock.trusted_time(self._db) - self._retention
        self._db.execute("DELETE FROM impressions WHERE time <= ?", (oldest,))

    def erase(self) -> None:
        """Erase every impression and click, and count the erasure, so that uploads can tell."""
        self._db.execute("DELETE FROM impressions")
        self._count_erasure()

    def erase_click(self, article: str) -> None:
        """Erase the clicks on one article, and count the erasure.

        It also leaves the lists on which it was clicked, or it would seem to have been passed over.
        """
        db = self._db
        query = "SELECT id, shown FROM impressions WHERE id IN"
        query += " (SELECT impression FROM clicks WHERE article = ?)"
        for impression, shown in db.execute(query, (article,)).fetchall():
            others = [each for each in json.loads(shown) if each != article]
            if others:
                update = "UPDATE impressions SET shown = ? WHERE id = ?"
                db.execute(update, (json.dumps(others), impression))
            else:
                db.execute("DELETE FROM impressions WHERE id = ?", (impression,))
        db.execute("DELETE FROM clicks WHERE article = ?", (article,))
        db.execute("DELETE FROM kept WHERE article = ?", (article,))
        self._count_erasure()

    def clicks(self, count: int = -1, before: int = 2**62) -> list[str]:
        """Return the latest `count` clicks, oldest first, of impressions before `before`.

        By default that is every click.
        """
        rows = self._db.execute(
            f"SELECT article FROM {_CLICKS} AND impression < :before"
            " ORDER BY clicks.id DESC LIMIT :count",
            {"oldest": self._oldest, "newest": self._newest, "before": before, "count": count},
        )
        return [article for [article] in rows][::-1]

    def latest_clicks(self, count: int) -> list[Click]:
        """Return the latest `count` clicks with their titles, oldest first."""
        rows = self._db.execute(
            # CROSS has SQLite walk back through the clicks, and not sort them all.
            "SELECT article, title FROM clicks"
            " CROSS JOIN impressions ON impressions.id = impression"
            " WHERE time > ? ORDER BY clicks.id DESC LIMIT ?",
            (self._oldest, count),
        )
        return [Click(article, title or "") for article, title in rows][::-1]

    def all_read(self) -> tuple[list[str], list[int]]:
        """Return the ids of all clicked articles, and the keys of their headlines, in any order."""
        # As two JSON arrays, which is several times as fast as a row for each click.
        ids, headlines = self._db.execute(
            "SELECT json_group_array(article), json_group_array(coalesce(headline, 0)) FROM clicks"
            " WHERE impression NOT IN (SELECT id FROM impressions WHERE time <= ?)",
            (self._oldest,),
        ).fetchone()
        return json.loads(ids), json.loads(headlines)

    def showings(self) -> Counter[str]:
        """Return how often each article has lately been shown."""
        counts: Counter[str] = Counter()
        # The + keeps SQLite from the index on time, with which it would sort every impression.
        query = "SELECT shown, showings FROM impressions WHERE +time > ? ORDER BY id DESC LIMIT ?"
        for shown, showings in self._db.execute(query, (self._oldest, COUNTED_IMPRESSIONS)):
            for article in json.loads(shown)[:COUNTED_PLACES]:
                counts[article] += showings
        return counts

    def last_impressions(self, articles: set[str]) -> dict[str, int]:
        """Return the impression in which each of these articles was last shown."""
        found: dict[str, int] = {}
        rows = self._db.execute("SELECT id, shown FROM impressions ORDER BY id DESC")
        for impression, shown in rows:
            if len(found) == len(articles):
                break
            for article in articles.intersection(json.loads(shown)):
                found.setdefault(article, impression)
        return found

    def examples(self, shape: InputShape, known: Known, since: float = 0) -> list[Example]:
        """Return the latest impressions that had both a click and a choice, cut to `shape`."""
        every_click = Unsent(since=0, lone_since=math.inf, until=math.inf)
        return list(islice(self._examples(shape, known, since, every_click), shape.impressions))

    def newly_clicked(self, shape: InputShape, known: Known, unsent: Unsent) -> list[Example]:
        """Return the latest impressions with unsent clicks, with or without a choice.

        A click that was sent before is no longer among its impression's candidates.
        """
        since = unsent.since - SAME_IMPRESSION_SECONDS  # a click may be added for this long
        return list(islice(self._examples(shape, known, since, unsent), shape.impressions))

    def _count_erasure(self) -> None:
        self._db.execute("UPDATE device SET erasures = erasures + 1")

    def _examples(
        self, shape: InputShape, known: Known, since: float, unsent: Unsent
    ) -> Iterator[Example]:
        rows = self._db.execute(
            "SELECT impression, time, shown, json_group_object(article, clicked_at)"
            f" FROM {_CLICKS} GROUP BY impression ORDER BY impression DESC",
            {"oldest": max(self._oldest, since), "newest": self._newest},
        )
        for impression, shown_at, shown_text, clicked_text in rows:
            shown = known(json.loads(shown_text))
            clicked_at = json.loads(clicked_text)
            skips = [article for article in shown if article not in clicked_at]
            first = unsent.since if skips else unsent.lone_since
            clicks = [each for each in shown if first <= clicked_at.get(each, -1) < unsent.until]
            if clicks:
                candidates = (clicks[: shape.clicks] + skips)[: shape.candidates]
                labels = [article in clicked_at for article in candidates]
                history = self.clicks(shape.history, before=impression)
                yield Example(
                    history=history, candidates=candidates, clicked=labels, shown_at=shown_at
                )
