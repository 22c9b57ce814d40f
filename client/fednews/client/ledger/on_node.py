"""The ledger of a real Flower node: an SQLite file that outlives runs, restarts and crashes."""

import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fednews.client.ledger.filter import Charge, Costs, Decision, PrivacyFilter, Readers
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.storage.database import Database

_FORMAT_1 = [
    "CREATE TABLE terms (epsilon REAL, delta REAL, renyi_order INTEGER, identity_secret BLOB)",
    "CREATE TABLE charges (reader TEXT, round_id BLOB, renyi REAL, exposure REAL,"
    " PRIMARY KEY (reader, round_id)) WITHOUT ROWID",
]


@dataclass(frozen=True)
class ChargesOnNode:
    """A `ChargeStore` with a row for each reader id and round, within one transaction."""

    db: sqlite3.Connection
    reader_ids: list[str]

    def order(self) -> int:
        """Return the Rényi order that the file's terms name."""
        [order] = self.db.execute("SELECT renyi_order FROM terms").fetchone()
        return int(order)

    def totals(self, readers: Readers) -> Costs:
        """Return what each of these readers has spent."""
        query = "SELECT total(renyi), total(exposure) FROM charges WHERE reader = ?"
        rows = [self.db.execute(query, (id_,)).fetchone() for id_ in self._ids(readers)]
        return np.array(rows, np.float64).reshape(len(readers), 2)

    def has_round(self, readers: Readers, round_id: bytes) -> NDArray[np.bool_]:
        """Return whether each reader has been charged for this round."""
        query = "SELECT 1 FROM charges WHERE reader = ? AND round_id = ?"
        rows = [self.db.execute(query, (id_, round_id)).fetchone() for id_ in self._ids(readers)]
        return np.array([row is not None for row in rows], bool)

    def add(self, readers: Readers, charge: Charge) -> None:
        """Write a row for each of these readers."""
        rows = [(id_, charge.round_id, charge.renyi, charge.exposure) for id_ in self._ids(readers)]
        self.db.executemany("INSERT INTO charges VALUES (?, ?, ?, ?)", rows)

    def _ids(self, readers: Readers) -> list[str]:
        return [self.reader_ids[reader] for reader in readers.tolist()]


class StoredLedger:
    """The privacy filter over the charges of a node's readers, which are kept by reader id.

    A charge is on disk before the call that makes it returns. The budget is the operator's promise
    to all these readers, so once anyone has been charged the file opens under no other budget.
    """

    def __init__(self, path: Path, budget: Budget, reader_ids: list[str]) -> None:
        self.budget = budget
        self._reader_ids = reader_ids
        self._database = Database(path, "ledger")
        self._database.prepare({1: _FORMAT_1})
        with self._database.writing() as db:
            self._settle_terms(db)
            [secret] = db.execute("SELECT identity_secret FROM terms").fetchone()
        self.identity_secret: bytes = secret  # the devices' identity keys are derived from it

    @property
    def spent(self) -> Costs:
        """A copy of every reader's totals, as they are on disk."""
        with self._database.reading() as db:
            return ChargesOnNode(db, self._reader_ids).totals(np.arange(len(self._reader_ids)))

    def admit(self, readers: Readers, mechanism: Mechanism, round_id: bytes) -> Decision:
        """Charge the readers who may take part, and say why the others may not."""
        with self._database.writing() as db:
            self._settle_terms(db)  # another process may have opened the file with its own budget
            charges = ChargesOnNode(db, self._reader_ids)
            return PrivacyFilter(self.budget, charges).charge(readers, mechanism, round_id)

    def charge(self, readers: Readers, mechanism: Mechanism, round_id: bytes = b"") -> Readers:
        """Charge the readers who may take part, and return them. The rest send nothing."""
        return self.admit(readers, mechanism, round_id).accepted

    def _settle_terms(self, db: sqlite3.Connection) -> None:
        """Store this budget as the file's, unless charges were made under another."""
        terms = (self.budget.epsilon, self.budget.delta, self.budget.order)
        stored = db.execute("SELECT epsilon, delta, renyi_order FROM terms").fetchone()
        if stored == terms:
            return
        if stored is None:
            db.execute("INSERT INTO terms VALUES (?, ?, ?, ?)", (*terms, os.urandom(32)))
            return
        if db.execute("SELECT 1 FROM charges").fetchone():
            epsilon, delta, _ = stored
            raise InputError(
                f"{self._database.path} has been charged under epsilon={epsilon} and "
                f"delta={delta}, and a budget cannot change once it is in use"
            )
        db.execute("UPDATE terms SET epsilon = ?, delta = ?, renyi_order = ?", terms)
