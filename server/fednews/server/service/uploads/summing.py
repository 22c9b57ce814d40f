"""Verifying stored uploads with the helper, and releasing each task's sum once.

A crash at any point repeats only requests that the helper answers as it did before.
"""

import logging
import time

from fednews.server.service.rounds import schedule, windows
from fednews.server.service.state import State, set_fact
from fednews.server.service.uploads.helper_link import HelperLink
from fednews.server.service.uploads.store import Stage, StoredTask
from fednews.server.training.pooled_sum import PooledSum
from fednews.shared.errors import DismissalError, RefusalError
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.storage.database import Database
from fednews.shared.uploads import sums
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import TRAINING
from fednews.shared.uploads.verification import MAX_BATCH, LeaderBatch

# A batch has at most this much of the leader's shares, so that it takes little memory and time.
BATCH_BYTES = 8_000_000
log = logging.getLogger("fednews")


class Summing:
    """Takes stored tasks through their stages. Only one may run on a server's folder."""

    def __init__(self, state: State, uploads: Database, helper: HelperLink) -> None:
        self._state = state
        self._uploads = uploads
        self._helper = helper

    def close_due(self) -> bool:
        """Close the tasks whose time is up, and end those that need nothing of the helper.

        Return whether any had been abandoned, which may mean that the helper has other keys now.
        """
        now = time.time()
        for stored in self._tasks():
            if stored.stage == Stage.OPEN and now >= stored.accepts_until:
                self._move(stored, Stage.CLOSED)
        tasks = self._tasks()
        for stored in tasks:
            if stored.stage == Stage.ABANDONED or (
                stored.stage == Stage.CLOSED and not stored.taken
            ):
                self._end(stored, pooled=None)
        return any(stored.stage == Stage.ABANDONED for stored in tasks)

    def advance(self) -> bool:
        """Take each task's next step with the helper. Return whether uploads are piling up."""
        is_behind = False
        for stored in self._tasks():
            try:
                if stored.waiting and stored.stage != Stage.ABANDONED:
                    is_behind |= self._verify_batch(stored) < stored.waiting
                elif stored.taken and stored.stage in (Stage.CLOSED, Stage.NOISED):
                    self._release(stored)
            except DismissalError as error:
                self.abandon(stored, str(error))
        return is_behind

    def abandon(self, stored: StoredTask, reason: str) -> None:
        """Give a task up. Its uploads are erased, and the devices stay charged."""
        self._move(stored, Stage.ABANDONED)
        if stored.taken:
            log.warning("A task with %d uploads is abandoned: %s", stored.taken, reason)

    def _verify_batch(self, stored: StoredTask) -> int:
        """Verify the oldest uploads that wait, add up and erase them, and return their number."""
        task = stored.task
        size = min(MAX_BATCH, BATCH_BYTES // task.prio3.leader_share_bytes)
        with self._uploads.reading() as db:
            query = "SELECT number, upload FROM waiting WHERE task = ? ORDER BY number LIMIT ?"
            rows = db.execute(query, (stored.number, size)).fetchall()
        if task.kind == TRAINING and stored.waiting == stored.taken:
            with self._state.database.writing() as db:  # from now on the basis must not change
                set_fact(db, "has_training_uploads", True)
        uploads = [pb.Upload.FromString(data) for _, data in rows]
        batch = LeaderBatch(task, stored.verify_key, uploads)
        accepted = batch.accepted(self._helper.verify(batch.request))
        share = sums.with_uploads(pb.SumShare.FromString(stored.share), accepted)
        with self._uploads.writing() as db:
            db.execute(
                "UPDATE tasks SET share = ?, waiting = waiting - ? WHERE number = ?",
                (share.SerializeToString(), len(rows), stored.number),
            )
            db.executemany(
                "UPDATE nonces SET passed = ? WHERE task = ? AND nonce = ?",
                [(each.nonce in accepted, stored.number, each.nonce) for each in uploads],
            )
            db.executemany("DELETE FROM waiting WHERE number = ?", [row[:1] for row in rows])
        return len(rows)

    def _release(self, stored: StoredTask) -> None:
        task = stored.task
        own = pb.SumShare.FromString(stored.share)
        if stored.stage == Stage.CLOSED:
            own = sums.with_noise(own, task.mechanism, Randomness())
            with self._uploads.writing() as db:
                update = "UPDATE tasks SET share = ? WHERE number = ?"
                db.execute(update, (own.SerializeToString(), stored.number))
                stored.move_to(db, Stage.NOISED)
        theirs = self._helper.release(task)
        try:
            total = sums.combine(own, theirs, task.mechanism)
        except RefusalError as error:
            raise DismissalError(str(error)) from error
        self._end(stored, PooledSum.of_task(task, total, own.uploads))

    def _end(self, stored: StoredTask, pooled: PooledSum | None) -> None:
        """Store a task's outcome, and then erase the task. One with no uploads leaves no trace."""
        if stored.taken:
            self._record(stored, pooled)
        with self._uploads.writing() as db:
            stored.erase(db)

    def _record(self, stored: StoredTask, pooled: PooledSum | None) -> None:
        """Store a task's sum where a cohort's would be. After a crash, the first record stands."""
        task = stored.task
        outcome = "abandoned"
        if pooled:
            outcome = "summed" if pooled.devices else "discarded"
        with self._state.database.writing() as db:
            if task.kind == TRAINING:
                table = "cohorts"
                columns = "task, size, round, version, time"
                row = [task.id, stored.taken, stored.round, stored.version, task.opens]
            else:
                table = "trend_cohorts"
                columns = "task, size, start"
                row = [task.id, stored.taken, stored.round]
                windows.forget_old_sums(db, stored.round)
            places = ", ".join("?" * len(row))
            added = db.execute(f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({places})", row)
            if added.rowcount:
                schedule.store_outcome(db, table, added.lastrowid or 0, outcome, pooled)
        label = f"Round {stored.round + 1}" if task.kind == TRAINING else "Trending"
        log.info("%s: a task of %d uploads was %s", label, stored.taken, outcome)

    def _tasks(self) -> list[StoredTask]:
        with self._uploads.reading() as db:
            return StoredTask.all(db)

    def _move(self, stored: StoredTask, stage: Stage) -> None:
        with self._uploads.writing() as db:
            stored.move_to(db, stage)
