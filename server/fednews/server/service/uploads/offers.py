"""Opening tasks: one for the round of training that is due, and one for the present window."""

import math
import os
import time

from fednews.server.service.rounds.schedule import Slot
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.versions import Version
from fednews.shared.protocol.pacing import grace_seconds
from fednews.shared.protocol.rounds import COUNTERS
from fednews.shared.protocol.trending import Window
from fednews.shared.storage.database import Database
from fednews.shared.uploads import sums
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import TRAINING, TRENDING, VERIFY_KEY_BYTES, Task, key_hash

# However short a round is to be, a device needs this long to see it and to compute.
MIN_ROUND_SECONDS = 5


def open_round(
    uploads: Database, slot: Slot, version: Version, model: bytes, helper_state: bytes
) -> None:
    """Open a round's task, on this version of the model. `model` is the name of its file."""
    settings = slot.settings
    plan = settings.task_plan(settings.population, len(version.weights) // 4 + COUNTERS)
    verify_key = os.urandom(VERIFY_KEY_BYTES)
    now = int(time.time())
    task = Task(
        kind=TRAINING,
        subject=model,
        mechanism=plan.mechanism,
        opens=now,
        closes=now + max(MIN_ROUND_SECONDS, math.ceil(settings.interval)),
        key_hash=key_hash(verify_key),
        helper_state=helper_state,
    )
    pace = settings.training_pace
    offer = pb.TaskOffer(
        task=task.encode(), max_uploads=1, turn_seconds=pace.turn_seconds, max_turns=pace.max_turns
    )
    _insert(uploads, offer, verify_key, slot.number, version.number, quota=settings.quota)


def open_window(
    uploads: Database, settings: ServiceSettings, window: Window, helper_state: bytes
) -> None:
    """Open a window's task."""
    trending = settings.trending
    verify_key = os.urandom(VERIFY_KEY_BYTES)
    task = Task(
        kind=TRENDING,
        subject=window.name,
        mechanism=settings.trending_task_plan().mechanism,
        opens=window.start,
        closes=window.start + trending.window,
        key_hash=key_hash(verify_key),
        helper_state=helper_state,
    )
    offer = pb.TaskOffer(
        task=task.encode(),
        max_uploads=trending.max_uploads,
        turn_seconds=trending.of_uploads.turn_seconds,
        max_turns=trending.of_uploads.max_turns,
        recent=trending.recent,
        published_since=trending.published_since(window.start),
    )
    _insert(uploads, offer, verify_key, window.start, version=0, quota=settings.window_uploads)


def _insert(
    uploads: Database, offer: pb.TaskOffer, verify_key: bytes, round_: int, version: int, quota: int
) -> None:
    task = Task.decode(offer.task)
    accepts_until = task.closes + grace_seconds(task.closes - task.opens)
    share = sums.empty_share(task.mechanism).SerializeToString()
    with uploads.writing() as db:
        db.execute(
            "INSERT INTO tasks (id, offer, verify_key, round, version, quota, accepts_until, share)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                task.id,
                offer.SerializeToString(),
                verify_key,
                round_,
                version,
                quota,
                accepts_until,
                share,
            ),
        )
