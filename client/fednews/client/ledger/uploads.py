"""The SDK's record of one-shot uploads: their cost, the tasks that are open, and the pace.

Costs depend on clicks, and are private. `obstacle` reads none of them, and `charge` runs the same
statements whatever the upload holds. So they change nothing but the vector.
"""

import math
import sqlite3

import numpy as np

from fednews.client.ledger.spending import DeviceLedger
from fednews.client.ledger.upload_filter import charge_uploads
from fednews.client.policy import DAY, Policy
from fednews.shared.errors import DismissalError
from fednews.shared.protocol.pacing import Pace, squared_limit
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.mechanism import Integers
from fednews.shared.uploads.task import TRAINING, Task

MAX_OPEN_TASKS = 64


class UploadLedger:
    """One reader's account for one task on offer, within one transaction on their store.

    `now` is the moment at which the upload began, and `since` the start of the budget's period.
    """

    def __init__(
        self, db: sqlite3.Connection, policy: Policy, offer: pb.TaskOffer, now: float, since: float
    ) -> None:
        self._db = db
        self._ledger = DeviceLedger(db, policy, since)
        self._offer = offer
        self._task = Task.decode(offer.task)
        self._pace = Pace(offer.turn_seconds, offer.max_turns)
        self._now = now
        self._merge_before = since if policy.renew_days else math.inf
        query = "SELECT total(norms), coalesce(sum(uploads), 0) FROM open_tasks WHERE id = ?"
        self._in_task, self._uploads = db.execute(query, (self._task.id,)).fetchone()
        query = "SELECT closed, full, last FROM upload_pace WHERE kind = ?"
        self._closed, self._full, last = db.execute(query, (self._task.kind,)).fetchone()
        self.last_upload = float(last)  # to a task of this kind

    def obstacle(self) -> str | None:
        """Return why the device will not upload to the task now, if it will not."""
        task = self._task
        # A closed task's sum of norms is forgotten. So no task that closes as early is trusted.
        if task.closes <= max(self._now, self._closed):
            return "the task has closed"
        if self._uploads >= self._offer.max_uploads:
            return "this device has had its turn in this round"
        query = "SELECT count() FROM open_tasks WHERE closes > ? AND id != ?"
        if self._db.execute(query, (self._now, task.id)).fetchone()[0] >= MAX_OPEN_TASKS:
            return "too many tasks are open"
        if task.kind == TRAINING and self._pace.saved(self._full, self._now) < 1:
            return "this device has had its turns for now"
        return None

    def squared_limit(self) -> Integers:
        """Return the squared norm that the pace allows the next upload, as an array of one."""
        bound = self._task.mechanism.squared_bound
        if self._task.kind == TRAINING:
            return np.array([bound])
        saved = self._pace.saved(self._full, self._now)
        return np.array([squared_limit(saved, self._in_task, bound)])

    def charge(self, integers: Integers) -> Integers:
        """Pay for an upload, and return what may be sent: these integers, or else zeros."""
        if reason := self.obstacle():
            raise DismissalError(reason)
        task = self._task
        budget = self._ledger.budget
        charges = charge_uploads(
            budget,
            task.mechanism,
            integers[None],
            spent=np.array([self._ledger.closed_to_uploads()]),
            in_task=np.array([self._in_task]),
        )
        self._forget_closed_tasks()
        self._db.execute(
            "REPLACE INTO open_tasks VALUES (?, ?, ?, ?, ?)",
            (task.id, task.kind, task.closes, charges.in_task.item(), self._uploads + 1),
        )
        # Whether a device joins a round is seen, so there its pace counts uploads and not costs.
        turns = 1.0 if task.kind == TRAINING else charges.turns.item()
        self._db.execute(
            "UPDATE upload_pace SET full = ?, last = ? WHERE kind = ?",
            (float(self._pace.after(self._full, self._now, turns)), self._now, task.kind),
        )
        self._add_to_day(budget.order, charges.renyi.item())
        return np.asarray(charges.integers[0])

    def _forget_closed_tasks(self) -> None:
        delete = "DELETE FROM open_tasks WHERE closes <= ? RETURNING closes, kind"
        closed = self._db.execute(delete, (self._now,)).fetchall()
        self._db.executemany(
            "UPDATE upload_pace SET closed = max(closed, ?) WHERE kind = ?", closed
        )

    def _add_to_day(self, order: int, renyi: float) -> None:
        """Add a charge to today's total, and merge the days that need not be told apart.

        Days would show when the reader clicked, even after `forget`. So only those of a renewing
        budget's period stay separate. The merged total takes the latest of its days.
        """
        is_new = self._uploads == 0
        is_round = self._task.kind == TRAINING
        self._db.execute(
            "INSERT INTO upload_days VALUES (?1, ?2, ?3, ?4, ?5, 1) ON CONFLICT DO UPDATE SET"
            " renyi = renyi + ?3, rounds = rounds + ?4, windows = windows + ?5,"
            " uploads = uploads + 1",
            (int(self._now // DAY), order, renyi, is_new and is_round, is_new and not is_round),
        )
        past = f"FROM upload_days WHERE (day + 1) * {DAY} <= ?"
        sums = "max(day), min(renyi_order), total(renyi), sum(rounds), sum(windows), sum(uploads)"
        days, *merged = self._db.execute(
            f"SELECT count(), {sums} {past}", (self._merge_before,)
        ).fetchone()
        if days > 1:
            self._db.execute(f"DELETE {past}", (self._merge_before,))
            self._db.execute("INSERT INTO upload_days VALUES (?, ?, ?, ?, ?, ?)", merged)
