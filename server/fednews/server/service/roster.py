"""Tokens, and the devices that enrolled with them."""

import hashlib
import secrets
import sqlite3
from collections.abc import Iterable

from fednews.server.service.state import State
from fednews.shared.errors import InputError, RefusalError

MAX_TOKENS = 1_000_000  # in one call
NOT_ENROLLED = "this device is not enrolled; it needs a token from the operator"


def issue_tokens(state: State, count: int) -> list[str]:
    """Return new tokens, each of which enrols one device.

    Only their hashes are kept, so this is the one chance to read them.
    """
    if not 1 <= count <= MAX_TOKENS:
        raise InputError(f"count must be from 1 to {MAX_TOKENS:,}, not {count:,}")
    tokens = [secrets.token_hex(16) for _ in range(count)]
    hashes = sorted([_hash(token)] for token in tokens)
    with state.database.writing() as db:
        db.executemany("INSERT INTO tokens (hash) VALUES (?)", hashes)
    return tokens


def enrol(state: State, token: str, identity: bytes) -> None:
    """Put a device on the roster, in exchange for an unused token.

    A device that is already enrolled uses up no token, so it may safely ask again.
    """
    if len(identity) != 32:
        raise RefusalError("the identity must be an Ed25519 key of 32 bytes")
    with state.database.writing() as db:
        row = db.execute("SELECT used FROM tokens WHERE hash = ?", (_hash(token),)).fetchone()
        if not row:
            raise RefusalError("the token is not one that this server issued")
        if db.execute("SELECT 1 FROM devices WHERE identity = ?", (identity,)).fetchone():
            return
        [is_used] = row
        if is_used:
            raise RefusalError("the token has been used by another device")
        db.execute("UPDATE tokens SET used = 1 WHERE hash = ?", (_hash(token),))
        db.execute("INSERT INTO devices (identity) VALUES (?)", (identity,))


def device_numbers(db: sqlite3.Connection, identities: Iterable[bytes]) -> dict[bytes, int]:
    """Return the place on the roster of each of these devices that has enrolled."""
    query = "SELECT identity, number FROM devices WHERE identity = ?"
    return dict(row for identity in identities for row in db.execute(query, (identity,)))


def count_enrolled(db: sqlite3.Connection) -> int:
    """Return how many devices have enrolled."""
    return int(db.execute("SELECT coalesce(max(number), 0) FROM devices").fetchone()[0])


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
