"""Rounds in time. One opens, takes cohorts until its quota is full or its time is up, and closes.

Its time runs from its first cohort, so a round that nobody comes to stays open. Rounds go on for as
long as the server runs, with whichever devices have budget.
"""

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fednews.server.service.rounds import turns
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.training.pooled_sum import PooledSum

# The sums of this many earlier rounds stay on disk, for an operator who looks into a bad model.
KEPT_ROUNDS = 8


@dataclass(frozen=True)
class Slot:
    """The round that is open, or else the next."""

    number: int
    opens: float
    started: float | None
    invited: int
    settings: ServiceSettings

    @classmethod
    def current(cls, db: sqlite3.Connection, settings: ServiceSettings) -> "Slot":
        """Return the round that follows the last closed one."""
        last = db.execute("SELECT number, opened FROM rounds ORDER BY number DESC").fetchone()
        number = 0
        opens = 0.0
        if last:
            last_number, last_opened = last
            number = last_number + 1
            opens = last_opened + settings.interval
        query = "SELECT min(time), total(size) FROM cohorts WHERE round = ?"
        started, invited = db.execute(query, (number,)).fetchone()
        return cls(number, opens, started, int(invited), settings)

    @property
    def is_open(self) -> bool:
        """Whether devices may join it now."""
        return time.time() >= self.opens and not self.is_over

    @property
    def rounds_begun(self) -> int:
        """How many rounds have had a cohort, this one included."""
        return self.number + 1 if self.started else self.number

    @property
    def room(self) -> int:
        """How many more devices it may invite."""
        return self.settings.quota - self.invited

    @property
    def is_over(self) -> bool:
        """Whether it has begun, and is now full or out of time."""
        return self.started is not None and (
            self.room < self.settings.min_cohort
            or time.time() >= self.started + self.settings.interval
        )

    def has_turn(self, state: State, identity: bytes) -> bool:
        """Whether a device may join it."""
        period = self.settings.rounds / self.settings.cap
        return turns.ROUNDS.is_due(state, identity, self.number, period)

    def pooled(self, db: sqlite3.Connection, version: int, length: int) -> PooledSum:
        """Return its cohorts' sums, less those for a version that was rolled back."""
        rows = db.execute(
            "SELECT total, variance, devices FROM cohorts"
            " WHERE round = ? AND version = ? AND outcome = 'summed'",
            (self.number, version),
        )
        sums = (PooledSum(np.frombuffer(total, "<f8"), *rest) for total, *rest in rows)
        return sum(sums, PooledSum.empty(length))

    def close(self, db: sqlite3.Connection, report: dict[str, Any]) -> None:
        """Store it as closed, with what `status` is to say of it."""
        row = (self.number, self.started, json.dumps({"invited": self.invited, **report}))
        db.execute("INSERT INTO rounds VALUES (?, ?, ?)", row)
        db.execute("UPDATE cohorts SET total = NULL WHERE round < ?", (self.number - KEPT_ROUNDS,))


def begin_cohort(state: State, slot: Slot, version: int, identities: Sequence[bytes]) -> int:
    """Store a new cohort and its devices' turns, and return its number.

    They are on disk before anyone is invited, so a restart gives no device a second turn.
    """
    with state.database.writing() as db:
        turns.ROUNDS.take(db, identities, slot.number)
        insert = "INSERT INTO cohorts (round, version, size, time) VALUES (?, ?, ?, ?)"
        row = (slot.number, version, len(identities), time.time())
        return db.execute(insert, row).lastrowid or 0


def end_cohort(
    state: State, table: str, cohort: int, outcome: str, pooled: PooledSum | None
) -> None:
    """Store how a cohort ended, and its sum if it has one."""
    with state.database.writing() as db:
        store_outcome(db, table, cohort, outcome, pooled)


def store_outcome(
    db: sqlite3.Connection, table: str, number: int, outcome: str, pooled: PooledSum | None
) -> None:
    """Fill in the row of a cohort or a task that has ended."""
    pooled = pooled or PooledSum.empty(0)
    total = pooled.total.astype("<f8").tobytes()
    db.execute(
        f"UPDATE {table} SET outcome = ?, devices = ?, variance = ?, total = ? WHERE number = ?",
        (outcome, pooled.devices, pooled.variance, total, number),
    )


def abandon_running(db: sqlite3.Connection) -> None:
    """Mark as abandoned the cohorts that were running when the server last stopped."""
    for table in ("cohorts", "trend_cohorts"):
        db.execute(f"UPDATE {table} SET outcome = 'abandoned' WHERE outcome = 'running'")
