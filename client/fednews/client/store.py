"""A reader's one file: its tables, and the device's own settings."""

import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fednews.shared.storage.database import Database

_APPLICATION_ID = int.from_bytes(b"fnws")
_FORMAT_2 = [
    """CREATE TABLE device (
        identity BLOB NOT NULL, token_hash BLOB, training INTEGER NOT NULL DEFAULT 1,
        erasures INTEGER NOT NULL DEFAULT 0, manifest BLOB, model BLOB,
        trends BLOB NOT NULL DEFAULT x'', trended REAL NOT NULL DEFAULT 0)""",
    """CREATE TABLE charges (
        round_id BLOB PRIMARY KEY, time REAL NOT NULL, renyi_order INTEGER NOT NULL,
        renyi REAL NOT NULL, exposure REAL NOT NULL, cohort INTEGER NOT NULL,
        trending INTEGER NOT NULL DEFAULT 0)""",
    "CREATE TABLE impressions (id INTEGER PRIMARY KEY, time REAL NOT NULL, shown TEXT NOT NULL)",
    "CREATE INDEX impressions_by_time ON impressions (time)",
    """CREATE TABLE clicks (
        id INTEGER PRIMARY KEY,
        impression INTEGER NOT NULL REFERENCES impressions ON DELETE CASCADE,
        article TEXT NOT NULL, UNIQUE (impression, article))""",
    "CREATE TABLE files (name BLOB PRIMARY KEY, content BLOB NOT NULL)",
    # Vectors of articles that have left the catalogue, while the reader's history needs them.
    """CREATE TABLE kept (
        article TEXT PRIMARY KEY, space BLOB NOT NULL, vector BLOB NOT NULL,
        impression INTEGER NOT NULL REFERENCES impressions ON DELETE CASCADE)""",
    "CREATE INDEX kept_by_impression ON kept (impression)",
    "CREATE TABLE trends (content BLOB NOT NULL)",
    "INSERT INTO trends VALUES (x'')",
]
_FORMAT_3 = [
    # Vectors of all articles that have just left, until it is known which of them to keep.
    "CREATE TABLE departed (article TEXT PRIMARY KEY, space BLOB NOT NULL, vector BLOB NOT NULL)",
    # See clock.py.
    "CREATE TABLE clock (trusted REAL, doubted REAL)",
    "INSERT INTO clock SELECT max(time), NULL FROM impressions",
    # To find a list that is recorded again.
    "CREATE INDEX impressions_by_start ON impressions (substr(shown, 1, 40))",
]
_FORMAT_4 = [
    "ALTER TABLE clicks ADD COLUMN clicked_at REAL",
    "UPDATE clicks SET clicked_at = (SELECT time FROM impressions WHERE id = impression)",
    # Whether the vector was zeros, because uploads had already used the budget.
    "ALTER TABLE charges ADD COLUMN blank INTEGER NOT NULL DEFAULT 0",
    # See ledger/uploads.py. Each upload changes one row of each, even if it is all zeros.
    """CREATE TABLE upload_days (
        day INTEGER PRIMARY KEY, renyi_order INTEGER NOT NULL, renyi REAL NOT NULL,
        rounds INTEGER NOT NULL, windows INTEGER NOT NULL, uploads INTEGER NOT NULL)""",
    """CREATE TABLE open_tasks (
        id BLOB PRIMARY KEY, kind INTEGER NOT NULL, closes INTEGER NOT NULL, norms REAL NOT NULL,
        uploads INTEGER NOT NULL)""",
    """CREATE TABLE upload_pace (
        kind INTEGER PRIMARY KEY, closed INTEGER NOT NULL DEFAULT 0,
        full REAL NOT NULL DEFAULT 0, last REAL NOT NULL DEFAULT 0)""",
    "INSERT INTO upload_pace (kind) VALUES (0), (1)",
    "ALTER TABLE kept ADD COLUMN published INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE departed ADD COLUMN published INTEGER NOT NULL DEFAULT 0",
    # How often the list was shown. See feed/history.py.
    "ALTER TABLE impressions ADD COLUMN showings INTEGER NOT NULL DEFAULT 1",
    # The article's title and its hash, which outlast its time in the catalogue.
    "ALTER TABLE clicks ADD COLUMN title TEXT",
    "ALTER TABLE clicks ADD COLUMN headline INTEGER",
    "CREATE TABLE blocks (kind TEXT NOT NULL, name TEXT NOT NULL, UNIQUE (kind, name))",
    # The name and the content of the editors' file.
    "ALTER TABLE device ADD COLUMN editorial BLOB NOT NULL DEFAULT x''",
    "CREATE TABLE editorial (content BLOB NOT NULL)",
    "INSERT INTO editorial VALUES (x'')",
    # See traffic.py.
    "ALTER TABLE device ADD COLUMN synced REAL",
    """CREATE TABLE traffic (
        what TEXT PRIMARY KEY, messages INTEGER NOT NULL, sent INTEGER NOT NULL,
        received INTEGER NOT NULL, last REAL NOT NULL)""",
]


@dataclass(frozen=True)
class DeviceRecord:
    """The store's one row about the device itself: its key, its choices and its files."""

    identity: bytes  # the private Ed25519 key
    token_hash: bytes | None  # of the token that it enrolled with
    training: bool
    erasures: int  # how often the reader has erased their history, or a click of it
    manifest: bytes | None  # the names of the files in use
    model: bytes | None
    trends: bytes
    trended: float  # impressions up to this time have gone into trending
    editorial: bytes  # the name of the editors' file
    synced: float | None  # when a sync last succeeded

    @property
    def public_key(self) -> bytes:
        """The identity by which the server knows the device."""
        return Ed25519PrivateKey.from_private_bytes(self.identity).public_key().public_bytes_raw()

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "DeviceRecord":
        """Return the row as this transaction sees it."""
        return cls(*db.execute("SELECT * FROM device").fetchone())


def open_store(path: Path) -> Database:
    """Open a reader's store, upgrading an old one, or create it with a new identity key."""
    store = Database(path.absolute(), "reader's store")
    first_row = f"INSERT INTO device (identity) VALUES (x'{os.urandom(32).hex()}')"
    store.prepare({2: [*_FORMAT_2, first_row], 3: _FORMAT_3, 4: _FORMAT_4}, _APPLICATION_ID)
    return store
