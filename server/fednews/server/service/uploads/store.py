"""The leader's shares, and the tasks that they belong to.

They have a database of their own, which is in no backup. If it is lost or left behind, the open
tasks are abandoned, and none can be summed or released twice.
"""

import sqlite3
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Self

from fednews.server.service.state import State, fact
from fednews.shared.protocol.pacing import grace_seconds
from fednews.shared.storage.database import Database
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import Task

FILE_NAME = "uploads.db"
_APPLICATION_ID = int.from_bytes(b"fnup")
_FORMAT_1 = [
    # `round` is the round's number, or the window's start. `share` is the leader's of the sum.
    """CREATE TABLE tasks (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id BLOB NOT NULL UNIQUE, offer BLOB NOT NULL,
        verify_key BLOB NOT NULL, round INTEGER NOT NULL, version INTEGER NOT NULL,
        quota INTEGER NOT NULL, accepts_until REAL NOT NULL, share BLOB NOT NULL,
        stage INTEGER NOT NULL DEFAULT 0, taken INTEGER NOT NULL DEFAULT 0,
        waiting INTEGER NOT NULL DEFAULT 0)""",
    # `passed` is NULL until the upload has been verified.
    """CREATE TABLE nonces (
        task INTEGER NOT NULL, nonce BLOB NOT NULL, passed INTEGER,
        PRIMARY KEY (task, nonce)) WITHOUT ROWID""",
    """CREATE TABLE senders (
        task INTEGER NOT NULL, device INTEGER NOT NULL, uploads INTEGER NOT NULL,
        PRIMARY KEY (task, device)) WITHOUT ROWID""",
    """CREATE TABLE waiting (
        number INTEGER PRIMARY KEY, task INTEGER NOT NULL, upload BLOB NOT NULL)""",
    "CREATE INDEX waiting_by_task ON waiting (task)",
]


class Stage(IntEnum):
    """How far a task has come. It never goes back."""

    OPEN = 0
    CLOSED = 1  # it takes no more uploads, but some may wait to be verified
    NOISED = 2  # the leader's noise is in its share
    ABANDONED = 3


def open_uploads(state: State) -> Database:
    """Return the database of uploads in a server's folder, and make it if it is missing."""
    database = Database(state.folder / FILE_NAME, "server's uploads")
    database.prepare({1: _FORMAT_1}, _APPLICATION_ID)
    return database


def discard_uploads(state: State) -> None:
    """Erase every task that has not ended, with its uploads."""
    if (state.folder / FILE_NAME).exists():
        with open_uploads(state).writing() as db:
            for stored in StoredTask.all(db):
                stored.erase(db)


def stored_keys(db: sqlite3.Connection) -> pb.HelperKeys | None:
    """Return the keys that the helper last gave, if it has ever been reached."""
    encoded = fact(db, "helper_keys")
    return pb.HelperKeys.FromString(bytes.fromhex(encoded)) if encoded else None


@dataclass(frozen=True)
class StoredTask:
    """A task that has not yet ended: a row of the table `tasks`."""

    number: int
    id: bytes
    offer: bytes
    verify_key: bytes
    round: int
    version: int
    quota: int  # of uploads, on which it closes
    accepts_until: float
    share: bytes
    stage: int
    taken: int  # uploads that were acknowledged
    waiting: int  # of those, not yet verified

    @classmethod
    def all(cls, db: sqlite3.Connection) -> list[Self]:
        """Return every task, oldest first."""
        return [cls(*row) for row in db.execute("SELECT * FROM tasks ORDER BY number")]

    @classmethod
    def find(cls, db: sqlite3.Connection, id_: bytes) -> Self | None:
        """Return the task with this id, unless it has ended or never was."""
        row = db.execute("SELECT * FROM tasks WHERE id = ?", (id_,)).fetchone()
        return cls(*row) if row else None

    @property
    def terms(self) -> pb.TaskOffer:
        """What the notice says of it."""
        return pb.TaskOffer.FromString(self.offer)

    @property
    def task(self) -> Task:
        """The terms that its id commits to."""
        return _decoded(self.offer)

    @property
    def grace(self) -> float:
        """How long after it is no longer offered it still takes the uploads that were under way."""
        return grace_seconds(self.task.closes - self.task.opens)

    def is_offered(self, now: float) -> bool:
        """Return whether the notice lists it."""
        return self.stage == Stage.OPEN and self.taken < self.quota and now < self.task.closes

    def move_to(self, db: sqlite3.Connection, stage: Stage) -> None:
        """Store a later stage."""
        db.execute("UPDATE tasks SET stage = max(stage, ?) WHERE number = ?", (stage, self.number))

    def erase(self, db: sqlite3.Connection) -> None:
        """Erase the task with its shares, its key and the records of who sent what."""
        for table in ("nonces", "senders", "waiting"):
            db.execute(f"DELETE FROM {table} WHERE task = ?", (self.number,))
        db.execute("DELETE FROM tasks WHERE number = ?", (self.number,))


@lru_cache(maxsize=64)
def _decoded(offer: bytes) -> Task:
    return Task.decode(pb.TaskOffer.FromString(offer).task)
