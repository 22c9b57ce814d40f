"""Tokens, and the devices that enrolled with them."""

import hashlib
import secrets
import sqlite3
import time
from collections.abc import Iterable

from fednews.server.service.state import State, fact, set_fact
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.gateway import calls, tokens

MAX_KEYS = 8  # that sign tokens
MAX_TOKENS = 1_000_000  # in one call
NOT_ENROLLED = calls.NOT_ENROLLED


def issue_tokens(state: State, count: int) -> list[str]:
    """Return new tokens, each of which enrols one device.

    Only their hashes are kept, so this is the one chance to read them.
    """
    if not 1 <= count <= MAX_TOKENS:
        raise InputError(f"count must be from 1 to {MAX_TOKENS:,}, not {count:,}")
    issued = [secrets.token_hex(16) for _ in range(count)]
    hashes = sorted([_hash(token)] for token in issued)
    with state.database.writing() as db:
        db.executemany("INSERT INTO tokens (hash) VALUES (?)", hashes)
    return issued


def token_key(state: State, *, rotate: bool = False, revoke_old: bool = False) -> str:
    """Return the key with which a back end signs tokens. The first call makes it.

    `rotate` makes a new one. Earlier keys are still accepted, until `revoke_old`.
    """
    with state.database.writing() as db:
        keys: list[str] = fact(db, "token_keys") or []  # newest first
        if rotate or not keys:
            keys.insert(0, secrets.token_hex(32))
        if revoke_old:
            keys = keys[:1]
        if len(keys) > MAX_KEYS:
            raise InputError(f"the server accepts {MAX_KEYS} keys already; revoke the old ones")
        set_fact(db, "token_keys", keys)
    return keys[0]


def enrol(state: State, token: str, identity: bytes) -> None:
    """Put a device on the roster, in exchange for an unused token or a signed one.

    A device that is already enrolled uses up no token, so it may safely ask again.
    """
    if token.startswith(tokens.PREFIX):
        _enrol_for_account(state, token, identity)
        return
    with state.database.writing() as db:
        row = db.execute("SELECT used FROM tokens WHERE hash = ?", (_hash(token),)).fetchone()
        if not row:
            raise RefusalError("the token is not one that this server issued")
        if not _add(db, identity):
            return
        [is_used] = row
        if is_used:
            raise RefusalError("the token has been used by another device")
        db.execute("UPDATE tokens SET used = 1 WHERE hash = ?", (_hash(token),))


def enrol_openly(state: State, identity: bytes) -> None:
    """Put a device on the roster without a token."""
    with state.database.writing() as db:
        _add(db, identity)


def is_enrolled(state: State, identity: bytes) -> bool:
    """Return whether a device is on the roster."""
    _check(identity)
    with state.database.reading() as db:
        return bool(device_numbers(db, [identity]))


def device_numbers(db: sqlite3.Connection, identities: Iterable[bytes]) -> dict[bytes, int]:
    """Return the place on the roster of each of these devices that has enrolled."""
    query = "SELECT identity, number FROM devices WHERE identity = ?"
    return dict(row for identity in identities for row in db.execute(query, (identity,)))


def count_enrolled(db: sqlite3.Connection) -> int:
    """Return how many devices have enrolled."""
    return int(db.execute("SELECT coalesce(max(number), 0) FROM devices").fetchone()[0])


def _enrol_for_account(state: State, token: str, identity: bytes) -> None:
    """Only the number of an account's devices is stored, and not which they are."""
    with state.database.reading() as db:
        grant = tokens.read_token(token, fact(db, "token_keys") or [])
    with state.database.writing() as db:
        if not _add(db, identity):
            return
        if grant.expires < time.time():
            raise RefusalError("the token has expired")
        # The prefix keeps accounts apart from single-use tokens, in the table that they share.
        counted = db.execute(
            "INSERT INTO tokens (hash, used) VALUES (?, 1)"
            " ON CONFLICT DO UPDATE SET used = used + 1 WHERE used < ?",
            (b"account" + _hash(grant.account), grant.devices),
        )
        if not counted.rowcount:
            reason = f"this account has reached its limit of devices, which is {grant.devices}"
            raise RefusalError(reason)


def _add(db: sqlite3.Connection, identity: bytes) -> bool:
    """Add a device, and return whether it is new. A later refusal undoes the transaction."""
    _check(identity)
    insert = "INSERT OR IGNORE INTO devices (identity) VALUES (?)"
    return bool(db.execute(insert, (identity,)).rowcount)


def _check(identity: bytes) -> None:
    if len(identity) != 32:
        raise RefusalError("the identity must be an Ed25519 key of 32 bytes")


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
