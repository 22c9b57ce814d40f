"""A server's folder. Operators' commands change its database, and the running server follows."""

import json
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fednews.server.service.settings import ServiceSettings
from fednews.shared.errors import InputError
from fednews.shared.storage.atomic import require_vacant
from fednews.shared.storage.database import Database

_APPLICATION_ID = int.from_bytes(b"fnsv")
_FORMAT_2 = [
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    # A row never changes but for its standing. A correction is a new row.
    """CREATE TABLE articles (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, title TEXT NOT NULL, category TEXT NOT NULL,
        url TEXT NOT NULL, published INTEGER NOT NULL, standing TEXT NOT NULL DEFAULT 'live')""",
    "CREATE INDEX articles_by_id ON articles (id)",
    "CREATE INDEX articles_by_standing ON articles (standing)",
    "CREATE TABLE categories (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    "CREATE TABLE tokens (hash BLOB PRIMARY KEY, used INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID",
    """CREATE TABLE devices (
        number INTEGER PRIMARY KEY, identity BLOB NOT NULL UNIQUE,
        last_round INTEGER NOT NULL DEFAULT -1, turns INTEGER NOT NULL DEFAULT 0,
        last_window INTEGER NOT NULL DEFAULT -1, window_turns INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE versions (
        number INTEGER PRIMARY KEY, fit INTEGER NOT NULL, base INTEGER NOT NULL,
        steps INTEGER NOT NULL, articles INTEGER NOT NULL, weights BLOB NOT NULL,
        time REAL NOT NULL)""",
    """CREATE TABLE cohorts (
        number INTEGER PRIMARY KEY, round INTEGER NOT NULL, version INTEGER NOT NULL,
        size INTEGER NOT NULL, time REAL NOT NULL, outcome TEXT NOT NULL DEFAULT 'running',
        devices INTEGER, variance REAL, total BLOB)""",
    "CREATE INDEX cohorts_by_round ON cohorts (round)",
    "CREATE TABLE rounds (number INTEGER PRIMARY KEY, opened REAL NOT NULL, report TEXT NOT NULL)",
    "CREATE TABLE files (recipe TEXT PRIMARY KEY, name BLOB NOT NULL, dropped REAL)",
    """CREATE TABLE trend_cohorts (
        number INTEGER PRIMARY KEY, start INTEGER NOT NULL, size INTEGER NOT NULL,
        outcome TEXT NOT NULL DEFAULT 'running', devices INTEGER, variance REAL, total BLOB)""",
    "CREATE INDEX trend_cohorts_by_start ON trend_cohorts (start)",
]
_FORMAT_3 = ["ALTER TABLE articles ADD COLUMN vector BLOB"]  # the operator's own, if any
# A row of these tables may also be the sum of a task, by one-shot uploads.
_FORMAT_4 = [
    statement
    for table in ("cohorts", "trend_cohorts")
    for statement in [
        f"ALTER TABLE {table} ADD COLUMN task BLOB",
        f"CREATE UNIQUE INDEX {table}_by_task ON {table} (task)",
    ]
]
_FORMAT_4 += [
    "ALTER TABLE articles ADD COLUMN summary TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE articles ADD COLUMN image TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE articles ADD COLUMN extra TEXT NOT NULL DEFAULT ''",
    # When the article first arrived. A correction keeps it.
    "ALTER TABLE articles ADD COLUMN added REAL NOT NULL DEFAULT 0",
    # The row of one that has left is kept for `remembered` seconds after it was `last_seen`.
    "ALTER TABLE articles ADD COLUMN last_seen REAL",
    "ALTER TABLE articles ADD COLUMN remembered REAL",
    """CREATE TABLE editorial (
        kind TEXT NOT NULL, id TEXT NOT NULL, until REAL NOT NULL, value REAL NOT NULL,
        UNIQUE (kind, id))""",
    # Release 0.3.0 removed nothing by itself, and its servers go on so until they are told to.
    """UPDATE facts SET value = json_set(value, '$.retire_after', 'never', '$.keep_versions', 0)
        WHERE name = 'settings'""",
]


@dataclass(frozen=True)
class State:
    """A server's folder, and the database in it."""

    folder: Path
    database: Database

    @classmethod
    def open(cls, folder: Path | str, create: bool = False) -> "State":
        """Open a folder, and bring its database up to date. `create` allows a new one."""
        folder = Path(folder).absolute()
        database = Database(folder / "state.db", "server's state")
        if not database.path.exists():
            if not create:
                raise InputError(f"{folder} is not a state folder; `fednews serve` makes one")
            require_vacant(folder)
        database.prepare({2: _FORMAT_2, 3: _FORMAT_3, 4: _FORMAT_4}, _APPLICATION_ID)
        return cls(folder, database)

    @property
    def lock(self) -> Path:
        """The file that a running server locks, so that no second one uses the folder."""
        return self.folder / "server.lock"

    def file(self, name: bytes) -> Path:
        """Return the path of a public file, whose name is its hash."""
        return self.folder / "files" / name.hex()

    def model(self, version: int) -> Path:
        """Return the folder that holds one version of the model."""
        return self.folder / "models" / str(version)


def fact(db: sqlite3.Connection, name: str) -> Any:
    """Return the JSON value that is stored under this name, or None."""
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return json.loads(row[0]) if row else None


def set_fact(db: sqlite3.Connection, name: str, value: object) -> None:
    """Store a value under this name, as JSON."""
    db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))


def store_fact(state: State, name: str, value: object) -> None:
    """Store a value under this name, in a transaction of its own."""
    with state.database.writing() as db:
        set_fact(db, name, value)


def stored_settings(db: sqlite3.Connection) -> ServiceSettings:
    """Return the settings that the server has stored, or the defaults if it has stored none."""
    stored = fact(db, "settings") or {}
    return ServiceSettings(**stored)
