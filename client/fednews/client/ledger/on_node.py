"""A ledger on disk, which outlives runs, restarts and crashes."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fednews.client.ledger.in_memory import Ledger
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.storage.database import Database

_FORMAT_1 = [
    "CREATE TABLE terms (epsilon REAL, delta REAL, renyi_order INTEGER, identity_secret BLOB)",
    "CREATE TABLE charges (reader TEXT, round_id BLOB, renyi REAL, exposure REAL,"
    " PRIMARY KEY (reader, round_id)) WITHOUT ROWID",
]


class StoredLedger(Ledger):
    """Charges are kept by reader id, and are on disk before `charge` returns."""

    def __init__(self, path: Path, budget: Budget, reader_ids: list[str]) -> None:
        super().__init__(budget, len(reader_ids))
        self._database, self._reader_ids = Database(path, "ledger"), reader_ids
        self._database.prepare({1: _FORMAT_1})
        with self._database.writing() as db:
            terms = (budget.epsilon, budget.delta, budget.order)
            if not db.execute("SELECT 1 FROM terms").fetchone():
                db.execute("INSERT INTO terms VALUES (?, ?, ?, ?)", (*terms, os.urandom(32)))
            *stored, self.identity_secret = db.execute("SELECT * FROM terms").fetchone()
            if tuple(stored) != terms:
                if db.execute("SELECT 1 FROM charges").fetchone():
                    raise InputError(
                        f"{path} has been charged under epsilon={stored[0]} and delta={stored[1]}, "
                        "and a budget cannot change once it is in use"
                    )
                db.execute("UPDATE terms SET epsilon = ?, delta = ?, renyi_order = ?", terms)

    def charge(
        self, readers: NDArray[np.int64], mechanism: Mechanism, round_id: bytes = b""
    ) -> NDArray[np.int64]:
        """A reader is also left out of a round that they have been charged for already."""
        query = (
            "SELECT total(renyi), total(exposure), max(round_id = ?) FROM charges WHERE reader = ?"
        )
        with self._database.writing() as db:
            fresh = []
            for reader in readers.tolist():
                *spent, replayed = db.execute(
                    query, (round_id, self._reader_ids[reader])
                ).fetchone()
                self.spent[reader] = spent
                if not replayed:
                    fresh.append(reader)
            accepted = super().charge(np.array(fresh, np.int64), mechanism)
            cost = mechanism.cost(self.budget.order)
            rows = [(self._reader_ids[reader], round_id, *cost) for reader in accepted]
            db.executemany("INSERT INTO charges VALUES (?, ?, ?, ?)", rows)
        return accepted
