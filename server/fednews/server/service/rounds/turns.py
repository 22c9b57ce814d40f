"""Whose turn it is to join a cohort. That only spreads budgets out; ledgers enforce them."""

import math
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from fednews.server.service.roster import NOT_ENROLLED
from fednews.server.service.state import State
from fednews.shared.errors import RefusalError
from fednews.shared.protocol.pacing import has_turn
from fednews.shared.protocol.trending import phase_of


@dataclass(frozen=True)
class Turns:
    """Each device's turns of one kind: rounds by their numbers, or windows by their starts."""

    last: str  # the column with the round or window of a device's latest turn, or else -1
    count: str  # the column with its number of turns

    def is_due(self, state: State, identity: bytes, now: int, period: float) -> bool:
        """Return whether the device, which has one turn in each period, may join `now`."""
        with state.database.reading() as db:
            query = f"SELECT {self.last} FROM devices WHERE identity = ?"
            row = db.execute(query, (identity,)).fetchone()
        if not row:
            raise RefusalError(NOT_ENROLLED)
        last = row[0] if row[0] >= 0 else -math.inf
        return bool(has_turn(last, now, period, phase_of(identity)))

    def take(self, db: sqlite3.Connection, identities: Iterable[bytes], now: int) -> None:
        """Record a turn for each device."""
        changes = f"{self.count} = {self.count} + 1, {self.last} = ?"
        db.executemany(
            f"UPDATE devices SET {changes} WHERE identity = ?",
            [(now, identity) for identity in identities],
        )


ROUNDS = Turns(last="last_round", count="turns")
WINDOWS = Turns(last="last_window", count="window_turns")
