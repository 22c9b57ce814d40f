"""A helper's folder: its database, and the signing key that apps pin."""

import os
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fednews.shared.errors import InputError
from fednews.shared.storage.atomic import atomic_file
from fednews.shared.storage.database import Database
from fednews.shared.uploads.task import HELPER_STATE_BYTES

DATABASE = "helper.db"
SIGNING_KEY = "signing.key"
_APPLICATION_ID = int.from_bytes(b"fnhp")
_FORMAT_1 = [
    "CREATE TABLE helper (name BLOB NOT NULL, leader BLOB)",
    "CREATE TABLE sealing_keys (secret BLOB NOT NULL, made INTEGER NOT NULL)",
    # A task's row stays for good, so that it is never opened or released again. `share` is its sum
    # while it is open, then what was released, and NULL once that has been dropped.
    """CREATE TABLE tasks (
        number INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, closes INTEGER NOT NULL,
        is_open INTEGER NOT NULL DEFAULT 1, share BLOB)""",
    "CREATE INDEX tasks_in_use ON tasks (is_open, closes) WHERE share NOT NULL",
    """CREATE TABLE verdicts (
        task INTEGER NOT NULL, nonce BLOB NOT NULL, message BLOB NOT NULL,
        PRIMARY KEY (task, nonce)) WITHOUT ROWID""",
]


@dataclass(frozen=True)
class HelperState:
    """All that a helper keeps. Any number of its processes may share it."""

    database: Database
    signing_key: Ed25519PrivateKey
    name: bytes  # drawn with the database. Tasks name it, and so are lost along with it

    @classmethod
    def open(cls, folder: Path, signing_key: Path | None = None) -> Self:
        """Open a folder, and make whatever it lacks."""
        key_file = signing_key or folder / SIGNING_KEY
        database = Database(folder.absolute() / DATABASE, "helper's state")
        if database.path.exists() and not key_file.exists():
            raise InputError(
                f"{key_file} is missing, and apps have pinned it. Restore it, or name a new folder"
            )
        key = _read_key(key_file) if key_file.exists() else _new_key(key_file)
        first_row = f"INSERT INTO helper (name) VALUES (x'{os.urandom(HELPER_STATE_BYTES).hex()}')"
        database.prepare({1: [*_FORMAT_1, first_row]}, _APPLICATION_ID)
        with database.reading() as db:
            [name] = db.execute("SELECT name FROM helper").fetchone()
        return cls(database, key, name)

    @property
    def public_key(self) -> bytes:
        """The key that apps pin."""
        return self.signing_key.public_key().public_bytes_raw()

    def leader(self) -> bytes | None:
        """Return the key of the one leader that may call, if there is one yet."""
        with self.database.reading() as db:
            return _leader(db)

    def pin_leader(self, key: bytes, replace: bool) -> bytes | None:
        """Store a leader's key, unless there is one and not `replace`. Return the one in force."""
        with self.database.writing() as db:
            db.execute("UPDATE helper SET leader = ? WHERE leader IS NULL OR ?", (key, replace))
            return _leader(db)


def _leader(db: sqlite3.Connection) -> bytes | None:
    key: bytes | None = db.execute("SELECT leader FROM helper").fetchone()[0]
    return key


def _read_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{path} must be an Ed25519 key in PEM format, with no password")
    return key


def _new_key(path: Path) -> Ed25519PrivateKey:
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with atomic_file(path) as draft:
        draft.touch(mode=0o600)
        draft.write_bytes(pem)
    return key
