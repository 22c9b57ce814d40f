"""The helper's rules, which hold whatever the leader asks.

It gives one verdict on a nonce, counts it at most once, adds the noise that the task's id commits
to, and releases a task once. Each answer is on disk before it leaves, so a repeated request gets
the same bytes.
"""

import sqlite3
import time
from collections import Counter
from typing import NamedTuple

from fednews.helper.keys import DAY, secrets
from fednews.helper.state import HelperState
from fednews.shared.errors import DismissalError, RefusalError
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.uploads import sums
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import MAX_OPEN_SECONDS, VERIFY_KEY_BYTES, Task, key_hash
from fednews.shared.uploads.verification import MAX_BATCH, helper_verdicts

MAX_OPEN_TASKS = 1000
MAX_UPLOADS = 20_000_000  # in one task's sum
KEEP_SECONDS = 30 * DAY  # after a task closes, for its sum or its release


class _Row(NamedTuple):
    number: int
    is_open: bool
    share: pb.SumShare


def verify(state: HelperState, batch: pb.Batch) -> tuple[pb.Verdicts, Counter[str]]:
    """Add a batch's valid uploads to their task's sum. Return the verdicts, and counts of them."""
    task = _checked(state, batch.task)
    if len(batch.verify_key) != VERIFY_KEY_BYTES or key_hash(batch.verify_key) != task.key_hash:
        raise RefusalError("the verification key is not the one that the task commits to")
    if len(batch.items) > MAX_BATCH:
        raise RefusalError(f"a batch may have at most {MAX_BATCH} uploads")
    nonces = [item.nonce for item in batch.items]
    with state.database.reading() as db:
        known = _verdicts(db, task, nonces)
        keys = secrets(db)
    unseen = [item for item in batch.items if item.nonce not in known]
    verdicts = helper_verdicts(task, batch.verify_key, unseen, keys)

    with state.database.writing() as db:
        row = _row(db, task)
        if not row.is_open:
            raise DismissalError("the task has been released, and takes no more uploads")
        if row.share.uploads + len(verdicts) > MAX_UPLOADS:
            raise RefusalError(f"a task may have at most {MAX_UPLOADS:,} uploads")
        known = _verdicts(db, task, nonces)  # again: another request may have come in between
        new = {nonce: verdict for nonce, verdict in verdicts.items() if nonce not in known}
        messages = {nonce: verdict.message for nonce, verdict in new.items()}
        accepted = {nonce: each.share for nonce, each in new.items() if each.share is not None}
        insert = "INSERT INTO verdicts VALUES (?, ?, ?)"
        db.executemany(insert, [(row.number, *each) for each in messages.items()])
        share = sums.with_uploads(row.share, accepted).SerializeToString()
        db.execute("UPDATE tasks SET share = ? WHERE number = ?", (share, row.number))
    messages |= known
    unreadable = sum(nonce not in messages for nonce in nonces)
    counts = Counter(
        accepted=len(accepted),
        rejected=len(new) - len(accepted),
        repeated=len(nonces) - len(new) - unreadable,
        unreadable=unreadable,
    )
    return pb.Verdicts(messages=[messages.get(nonce, b"") for nonce in nonces]), counts


def release(state: HelperState, message: pb.Task) -> pb.SumShare:
    """Close a task, and return the helper's share of its sum with a whole noise added."""
    task = _checked(state, message)
    with state.database.writing() as db:
        row = _row(db, task)
        if not row.is_open:
            return row.share
        noisy = sums.with_noise(row.share, task.mechanism, Randomness())
        update = "UPDATE tasks SET is_open = 0, share = ? WHERE number = ?"
        db.execute(update, (noisy.SerializeToString(), row.number))
        # The closed row now refuses every nonce, so their own records can go.
        db.execute("DELETE FROM verdicts WHERE task = ?", (row.number,))
    return noisy


def drop_old(state: HelperState) -> None:
    """Erase the sums of tasks that closed long ago. Their rows stay, and go on refusing."""
    with state.database.writing() as db:
        old = db.execute(
            "UPDATE tasks SET is_open = 0, share = NULL WHERE share NOT NULL AND closes < ?"
            " RETURNING number",
            (time.time() - KEEP_SECONDS,),
        )
        db.executemany("DELETE FROM verdicts WHERE task = ?", old.fetchall())


def count_open(db: sqlite3.Connection) -> int:
    """Return how many tasks have not been released."""
    return int(
        db.execute("SELECT count() FROM tasks WHERE share NOT NULL AND is_open").fetchone()[0]
    )


def _checked(state: HelperState, message: pb.Task) -> Task:
    task = Task.decode(message)
    if task.helper_state != state.name:
        raise DismissalError("the task is for a state that this helper has lost, or never had")
    if task.closes < time.time() - KEEP_SECONDS:
        raise DismissalError("the task closed too long ago")
    if task.closes > time.time() + MAX_OPEN_SECONDS + DAY:
        raise RefusalError("the task closes too far in the future")
    return task


def _row(db: sqlite3.Connection, task: Task) -> _Row:
    """Return a task's row, which is made when the task is first seen."""
    query = "SELECT number, is_open, share FROM tasks WHERE id = ?"
    if not db.execute(query, (task.id,)).fetchone():
        if count_open(db) >= MAX_OPEN_TASKS:
            raise RefusalError(f"at most {MAX_OPEN_TASKS:,} tasks may be open; release some")
        empty = sums.empty_share(task.mechanism).SerializeToString()
        insert = "INSERT INTO tasks (id, closes, share) VALUES (?, ?, ?)"
        db.execute(insert, (task.id, task.closes, empty))
    number, is_open, share = db.execute(query, (task.id,)).fetchone()
    if share is None:
        raise DismissalError("the task closed too long ago")
    return _Row(number, is_open, pb.SumShare.FromString(share))


def _verdicts(db: sqlite3.Connection, task: Task, nonces: list[bytes]) -> dict[bytes, bytes]:
    """Return the stored verdict on each of these nonces that has one."""
    places = ", ".join("?" * len(nonces))
    query = "SELECT nonce, message FROM verdicts JOIN tasks ON task = number"
    return dict(db.execute(f"{query} WHERE id = ? AND nonce IN ({places})", [task.id, *nonces]))
