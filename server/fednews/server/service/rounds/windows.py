"""Trending in time: the open window, whose turn it is, and the sums of the last windows."""

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fednews.server.service import roster
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, fact, set_fact
from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.trends import Release, trends
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.protocol import trending
from fednews.shared.protocol.trending import Window


@dataclass(frozen=True)
class OpenWindow:
    """The window of trending that devices may join now."""

    window: Window
    horizon_began: float
    progress: float  # the share of the horizon that had passed by the window's end
    settings: ServiceSettings

    @classmethod
    def current(cls, state: State, settings: ServiceSettings) -> "OpenWindow | None":
        """Return the open window, or None if trending is off or has not begun.

        The horizon begins once a cohort's worth has enrolled, so an idle server loses none of it.
        """
        if not settings.trending_share:
            return None
        pace = settings.trending
        window = window_now(settings)
        with state.database.reading() as db:
            began = fact(db, "trending_began")
            enrolled = roster.count_enrolled(db)
        if began is None:
            if enrolled < settings.min_cohort:
                return None
            began = window.start
            with state.database.writing() as db:
                set_fact(db, "trending_began", began)
        if settings.repeat:
            began += (window.start - began) // pace.horizon * pace.horizon
        return cls(window, began, (window.start + pace.window - began) / pace.horizon, settings)

    def has_turn(self, state: State, identity: bytes) -> bool:
        """Whether a device may join it."""
        due = trending.turns_by(
            self.progress, self.settings.trending.turns, trending.phase_of(identity)
        )
        return roster.WINDOWS.is_due(state, identity, self.window.start, self.horizon_began, due)

    def begin_cohort(self, state: State, identities: Sequence[bytes]) -> int:
        """Store a new cohort and its devices' turns, and return its number."""
        start = self.window.start
        with state.database.writing() as db:
            roster.WINDOWS.take(db, identities, start, self.horizon_began)
            forget = "UPDATE trend_cohorts SET total = NULL WHERE start < ? AND total NOT NULL"
            db.execute(forget, (start - 2 * self.settings.trending.memory,))
            insert = "INSERT INTO trend_cohorts (start, size) VALUES (?, ?)"
            return db.execute(insert, (start, len(identities))).lastrowid or 0


def window_now(settings: ServiceSettings) -> Window:
    """Return the window in which the present moment falls."""
    return Window(int(time.time() // settings.trending.window * settings.trending.window))


def last_summed(db: sqlite3.Connection, settings: ServiceSettings) -> tuple[int, int] | None:
    """Return the start and the number of the last cohort of a window that has ended."""
    row: tuple[int, int] | None = db.execute(
        "SELECT start, number FROM trend_cohorts WHERE outcome = 'summed' AND start < ?"
        " AND total NOT NULL ORDER BY start DESC, number DESC LIMIT 1",
        (window_now(settings).start,),
    ).fetchone()
    return row


def trends_file(db: sqlite3.Connection, settings: ServiceSettings, start: int) -> pb.Trends:
    """Return the live articles' trends, as of the window that began at `start`."""
    pace = settings.trending
    sums: dict[int, PooledSum] = {}
    for began, total, *rest in db.execute(
        "SELECT start, total, variance, devices FROM trend_cohorts WHERE outcome = 'summed'"
        " AND total NOT NULL AND start BETWEEN ? AND ? ORDER BY start",
        (start - pace.memory, start),
    ):
        pooled = PooledSum(np.frombuffer(total, "<f8"), *rest)
        sums[began] = sums[began] + pooled if began in sums else pooled
    ids, published = db.execute(
        "SELECT json_group_array(id), json_group_array(published) FROM articles"
        " WHERE standing = 'live' AND published >= ?",
        (start - pace.memory - pace.circulation,),
    ).fetchone()
    ids = json.loads(ids)
    releases = [Release(Window(s), pooled) for s, pooled in sums.items()]
    scores = trends(trending.article_keys(ids), np.array(json.loads(published)), releases, settings)
    named = np.flatnonzero(scores)
    return pb.Trends(
        ids=[ids[place] for place in named],
        scores=(scores[named] / settings.sharpness).astype("<f2").tobytes(),
        fresh_until=start + 2 * pace.window,
        half_life=pace.half_life,
    )
