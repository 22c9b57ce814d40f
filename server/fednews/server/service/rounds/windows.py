"""Trending in time: the open window, whose turn it is, and the sums of the last windows."""

import json
import sqlite3
import time
from collections.abc import Callable, Sequence

import numpy as np

from fednews.server.service.rounds import turns
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, stored_settings
from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.trends import TrendEstimator
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.protocol import trending
from fednews.shared.protocol.trending import Floats, Window

# The rows of windows are kept for this long, for `status` to count.
RECORD_SECONDS = 30 * 86_400


def has_turn(state: State, settings: ServiceSettings, window: Window, identity: bytes) -> bool:
    """Return whether a device may join a window."""
    return turns.WINDOWS.is_due(state, identity, window.start, settings.trending.turn_seconds)


def begin_cohort(state: State, window: Window, identities: Sequence[bytes]) -> int:
    """Store a new cohort of a window and its devices' turns, and return its number."""
    with state.database.writing() as db:
        turns.WINDOWS.take(db, identities, window.start)
        forget_old_sums(db, window.start)
        insert = "INSERT INTO trend_cohorts (start, size) VALUES (?, ?)"
        return db.execute(insert, (window.start, len(identities))).lastrowid or 0


def window_now(settings: ServiceSettings) -> Window:
    """Return the window in which the present moment falls."""
    return Window(settings.trending.start_of(time.time()))


def forget_old_sums(db: sqlite3.Connection, start: int) -> None:
    """Erase the sums that are far too old to count, as of the window that begins at `start`."""
    oldest = start - 2 * stored_settings(db).trending.memory
    db.execute(
        "UPDATE trend_cohorts SET total = NULL WHERE start < ? AND total NOT NULL", (oldest,)
    )
    forgotten = min(oldest, start - RECORD_SECONDS)
    db.execute("DELETE FROM trend_cohorts WHERE start < ?", (forgotten,))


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
