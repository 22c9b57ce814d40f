"""Sealing keys, which rotate by themselves. Their secrets exist only in the helper's database."""

import sqlite3
import time

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fednews.helper.state import HelperState
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.sealing import signed_key

DAY = 86_400
# A new key is made each day. Devices may seal to it for a week, so that uploads go on while the
# helper is away. Its secret is kept for another week, for the uploads that wait.
ROTATE_AFTER = DAY
EXPIRE_AFTER = 7 * DAY
ERASE_AFTER = 14 * DAY


def current_keys(state: HelperState) -> pb.HelperKeys:
    """Return today's sealing key, signed. Make it if it is due, and erase those that are old."""
    now = int(time.time())
    with state.database.writing() as db:
        # A key from the future was made under a wrong clock. It lasts from now on.
        db.execute("UPDATE sealing_keys SET made = ?1 WHERE made > ?1", (now,))
        db.execute("DELETE FROM sealing_keys WHERE made <= ?", (now - ERASE_AFTER,))
        query = "SELECT secret, made FROM sealing_keys WHERE made > ? ORDER BY rowid DESC"
        row = db.execute(query, (now - ROTATE_AFTER,)).fetchone()
        if not row:
            row = X25519PrivateKey.generate().private_bytes_raw(), now
            db.execute("INSERT INTO sealing_keys VALUES (?, ?)", row)
    secret, made = row
    key = signed_key(
        state.signing_key,
        X25519PrivateKey.from_private_bytes(secret),
        expires=made + EXPIRE_AFTER,
        helper_state=state.name,
    )
    return pb.HelperKeys(signing_key=state.public_key, sealing_key=key)


def secrets(db: sqlite3.Connection) -> dict[bytes, X25519PrivateKey]:
    """Return the sealing keys that can still be opened, by their public keys."""
    rows = db.execute("SELECT secret FROM sealing_keys")
    keys = [X25519PrivateKey.from_private_bytes(secret) for [secret] in rows]
    return {key.public_key().public_bytes_raw(): key for key in keys}
