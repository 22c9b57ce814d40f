"""Trending in time: the open window, whose turn it is, and the sums of the last windows."""

import json
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fednews.server.service import roster
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, fact, set_fact, stored_settings
from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.trends import TrendEstimator
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.protocol import trending
from fednews.shared.protocol.trending import Floats, Window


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
        return roster.WINDOWS.is_due(
            state, identity, self.window.start, self.horizon_began, int(due)
        )

    def begin_cohort(self, state: State, identities: Sequence[bytes]) -> int:
        """Store a new cohort and its devices' turns, and return its number."""
        start = self.window.start
        with state.database.writing() as db:
            roster.WINDOWS.take(db, identities, start, self.horizon_began)
            forget_old_sums(db, start)
            insert = "INSERT INTO trend_cohorts (start, size) VALUES (?, ?)"
            return db.execute(insert, (start, len(identities))).lastrowid or 0


def window_now(settings: ServiceSettings) -> Window:
    """Return the window in which the present moment falls."""
    return Window(settings.trending.start_of(time.time()))


def forget_old_sums(db: sqlite3.Connection, start: int) -> None:
    """Erase the sums that are far too old to count, as of the window that begins at `start`."""
    oldest = start - 2 * stored_settings(db).trending.memory
    db.execute(
        "UPDATE trend_cohorts SET total = NULL WHERE start < ? AND total NOT NULL", (oldest,)
    )


def last_summed(db: sqlite3.Connection, settings: ServiceSettings) -> tuple[int, int] | None:
    """Return the start and the number of the last cohort of a window that has ended."""
    row: tuple[int, int] | None = db.execute(
        "SELECT start, number FROM trend_cohorts WHERE outcome = 'summed' AND start < ?"
        " AND total NOT NULL ORDER BY start DESC, number DESC LIMIT 1",
        (window_now(settings).start,),
    ).fetchone()
    return row


def trends_file(
    db: sqlite3.Connection,
    settings: ServiceSettings,
    start: int,
    untrended: Callable[[list[str]], Floats],
) -> pb.Trends:
    """Return the live articles' trends, as of the window that began at `start`.

    `untrended` gives the model's scores of articles, for a reader with no history.
    """
    pace = settings.trending
    # By the window's start and the sum's length, which differs if the aggregation was changed.
    sums: dict[tuple[int, int], PooledSum] = {}
    for began, total, *rest in db.execute(
        "SELECT start, total, variance, devices FROM trend_cohorts WHERE outcome = 'summed'"
        " AND total NOT NULL AND start BETWEEN ? AND ? ORDER BY start",
        (start - pace.memory, start),
    ):
        pooled = PooledSum(np.frombuffer(total, "<f8"), *rest)
        key = began, len(total)
        sums[key] = sums[key] + pooled if key in sums else pooled
    ids, published = db.execute(
        "SELECT json_group_array(id), json_group_array(published) FROM articles"
        " WHERE standing = 'live' AND published >= ?",
        (start - pace.memory - pace.circulation,),
    ).fetchone()
    ids = json.loads(ids)
    estimator = TrendEstimator(
        trending.article_keys(ids), np.array(json.loads(published)), settings
    )
    for (began, _), pooled in sums.items():
        estimator.add(Window(began), pooled)
    scores = estimator.scores(lambda places: untrended([ids[place] for place in places]))
    named = np.flatnonzero(scores)
    return pb.Trends(
        ids=[ids[place] for place in named],
        scores=scores[named].astype("<f2").tobytes(),
        fresh_until=pace.fresh_until(start),
        half_life=pace.half_life,
    )
