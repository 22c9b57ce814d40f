"""A time by which clicks may be erased, on a device whose clock can be wrong.

Erasing cannot be undone, and a clock that leaps ahead looks just like a long absence. So a leap is
believed only once the clock has run on from it for a day. Until then, what seems too old is never
read, but stays in the store.
"""

import sqlite3
import time

from fednews.client.policy import DAY

LONGEST_STEP = 14 * DAY  # that is believed at once
CONFIRMATION = DAY
# The stored time is moved on only this often, so that opening a store seldom writes to it.
_PRECISION = 3600


def is_up_to_date(db: sqlite3.Connection) -> bool:
    """Return whether the stored time is so recent that `trusted_time` need not be called."""
    trusted, doubted = db.execute("SELECT trusted, doubted FROM clock").fetchone()
    return trusted is not None and doubted is None and abs(time.time() - trusted) < _PRECISION


def trusted_time(db: sqlite3.Connection) -> float:
    """Take a reading of the clock, and return the latest time that is believed."""
    now = time.time()
    # `doubted` is the first reading after a leap that is not yet believed.
    trusted, doubted = db.execute("SELECT trusted, doubted FROM clock").fetchone()
    if doubted is not None and now >= doubted + CONFIRMATION:
        trusted = doubted
        doubted = None
    if trusted is None or now <= trusted + LONGEST_STEP:
        if doubted is not None and now < doubted:
            _redate_after_false_leap(db, doubted, now)
        trusted = now
        doubted = None
    elif doubted is None or now < doubted:
        doubted = now
    db.execute("UPDATE clock SET trusted = ?, doubted = ?", (trusted, doubted))
    return float(trusted)


def _redate_after_false_leap(db: sqlite3.Connection, leap: float, now: float) -> None:
    """Move what was dated after the leap back to now, or it would outlive its retention."""
    db.execute("UPDATE impressions SET time = ? WHERE time >= ?", (now, leap))
    db.execute("UPDATE clicks SET clicked_at = ? WHERE clicked_at >= ?", (now, leap))
    db.execute("UPDATE device SET trended = min(trended, ?)", (now,))
