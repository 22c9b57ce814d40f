"""A lasting record of the device's exchanges with the server: their totals, and the last sync."""

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from fednews.client.federation.connection import Transfer
from fednews.client.store import DeviceRecord
from fednews.shared.errors import StorageError
from fednews.shared.storage.database import Database

_ADD = """INSERT INTO traffic VALUES (:what, 1, :sent, :received, :time) ON CONFLICT DO UPDATE SET
    messages = messages + 1, sent = sent + :sent, received = received + :received, last = :time"""


@dataclass(frozen=True)
class TrafficTotal:
    """All messages of one kind that have left the device, and the answers to them."""

    what: str
    messages: int
    sent: int  # bytes
    received: int
    last: datetime


class TrafficRecord:
    """Notes exchanges in memory as they happen, and stores them when told to.

    So no write to the disk need come between two messages.
    """

    def __init__(self, store: Database) -> None:
        self._store = store
        self._unsaved: deque[Transfer] = deque()
        self._synced: float | None = None  # if this object has seen a sync
        self._saving = threading.Lock()  # `note` takes no lock, and so never waits for the disk

    def note(self, transfer: Transfer) -> None:
        """Count one exchange."""
        self._unsaved.append(transfer)

    def note_sync(self) -> None:
        """Note that a sync has just succeeded."""
        self._synced = time.time()

    def save(self) -> None:
        """Store what has been noted. On a full disk, it waits for the next call."""
        with self._saving, suppress(StorageError):
            transfers = self._unsaved.copy()
            synced = self._synced
            if not (transfers or synced):
                return
            with self._store.writing() as db:
                for each in transfers:
                    db.execute(_ADD, vars(each) | {"time": each.time.timestamp()})
                db.execute("UPDATE device SET synced = coalesce(?, synced)", (synced,))
            for _ in transfers:
                self._unsaved.popleft()
            if self._synced == synced:
                self._synced = None

    def last_sync(self) -> datetime | None:
        """Return when a sync last succeeded, if one ever has."""
        with self._saving, self._store.reading() as db:
            synced = self._synced or DeviceRecord.read(db).synced
        return datetime.fromtimestamp(synced, UTC) if synced else None

    def totals(self) -> list[TrafficTotal]:
        """Return a total for each kind of message, with those that are not yet stored."""
        with self._saving, self._store.reading() as db:
            rows = db.execute("SELECT * FROM traffic ORDER BY rowid").fetchall()
            unsaved = self._unsaved.copy()
        totals = {
            what: TrafficTotal(what, messages, sent, received, datetime.fromtimestamp(last, UTC))
            for what, messages, sent, received, last in rows
        }
        for each in unsaved:
            before = totals.get(each.what, TrafficTotal(each.what, 0, 0, 0, each.time))
            totals[each.what] = TrafficTotal(
                what=each.what,
                messages=before.messages + 1,
                sent=before.sent + each.sent,
                received=before.received + each.received,
                last=each.time,
            )
        return list(totals.values())
