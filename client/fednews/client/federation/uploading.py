"""One upload, from the device's side.

Every upload does the same things at the same times: it computes in a slot of fixed length, writes
one charge, makes one proof, and leaves when the policy's `compute_seconds` are over. A device with
no clicks or no budget does all that with zeros.
"""

import math
import sqlite3
import time

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fednews.client.federation.connection import Connection
from fednews.client.federation.fixed_time import on_time
from fednews.client.federation.outcome import OPTED_OUT, Outcome
from fednews.client.feed.history import History, Unsent
from fednews.client.feed.onnx_graph import Stop
from fednews.client.feed.published_model import PublishedModel
from fednews.client.feed.trends import trend_reports, unsent_examples
from fednews.client.ledger.spending import period_start
from fednews.client.ledger.uploads import UploadLedger
from fednews.client.policy import Policy
from fednews.client.store import DeviceRecord
from fednews.shared.errors import DismissalError, NetworkError, RefusalError, StorageError
from fednews.shared.gateway import gateway_pb2
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.trending import Window
from fednews.shared.storage.database import Database
from fednews.shared.uploads import sealing, trend_codes
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.mechanism import Integers
from fednews.shared.uploads.task import TRAINING, Task
from fednews.shared.uploads.upload import make_upload

# Of `compute_seconds`, for work on clicks. The rest is for the charge and the proof.
COMPUTE_SHARE = 0.8


def upload_once(
    store: Database,
    policy: Policy,
    connection: Connection,
    published: PublishedModel,
    notice: gateway_pb2.Notice,
) -> Outcome:
    """Upload to the first task on offer that this device has a turn in."""
    assert policy.helper
    if not notice.HasField("sealing_key"):
        if notice.HasField("offer") or notice.HasField("trend_offer"):
            return Outcome("refused", "the server asks for cohorts, and the policy pins a helper")
        return Outcome("idle", "no task is open")
    outcome = Outcome("idle", "no task is open")
    try:
        sealing.check_key(notice.sealing_key, bytes.fromhex(policy.helper), time.time())
        for offer in notice.tasks[:2]:  # there is one of each kind
            attempt = _Attempt(store, policy, published, offer, notice.sealing_key)
            if not (obstacle := attempt.obstacle()):
                return attempt.run(connection)
            outcome = Outcome("idle", obstacle)
    except (RefusalError, StorageError) as error:
        return Outcome.of(error)
    return outcome


class _Attempt:
    """One device's attempt to upload to one task."""

    def __init__(
        self,
        store: Database,
        policy: Policy,
        published: PublishedModel,
        offer: pb.TaskOffer,
        key: pb.SealingKey,
    ) -> None:
        self._store = store
        self._policy = policy
        self._published = published
        self._offer = offer
        self._key = key
        self._task = Task.decode(offer.task)
        if not (0 < offer.turn_seconds < math.inf and 1 <= offer.max_turns <= 1e6):
            raise RefusalError("the task's pace is malformed")
        self._began = time.time()
        self._period_start = period_start(policy)
        with store.reading() as db:
            self._device = DeviceRecord.read(db)
            ledger = self._ledger(db)
            self._obstacle = ledger.obstacle()
            self._last_upload = ledger.last_upload

    def obstacle(self) -> str | None:
        """Return why the device will not upload, if it will not. That never depends on clicks."""
        task = self._task
        _, model = self._published.names
        subject = model if task.kind == TRAINING else Window(task.opens).name
        # Both are so for a moment, while the server moves on to the next.
        if task.subject != subject or task.helper_state != self._key.helper_state:
            return "the task is for another model, or another key"
        return self._obstacle

    def run(self, connection: Connection) -> Outcome:
        """Compute, pay and send. Raise RefusalError or StorageError if nothing was charged."""
        seconds = self._policy.compute_seconds
        leaves = time.monotonic() + seconds
        integers = on_time(self._compute, COMPUTE_SHARE * seconds, connection.closed)
        if connection.closed.is_set():
            return Outcome("offline", "the client is closed")
        integers = self._charge(integers)
        try:
            identity = Ed25519PrivateKey.from_private_bytes(self._device.identity)
            upload = make_upload(self._task, integers, self._key.public_key, identity)
            connection.closed.wait(leaves - time.monotonic())
            connection.submit(upload, "training" if self._task.kind == TRAINING else "trending")
        except (RefusalError, NetworkError) as error:
            return Outcome("dropped", str(error))
        return Outcome("contributed")

    def _compute(self, stop: Stop) -> Integers:
        """Return the reader's vector, clipped, rotated and rounded."""
        published = self._published
        task = self._task
        with self._store.reading() as db:
            stop.watch(db)
            kept = published.kept(db)
            history = History.for_upload(db, self._policy, self._period_start)
            limit = self._ledger(db).squared_limit()
            if task.kind == TRAINING:
                examples = published.examples(history, kept)
            else:
                examples = unsent_examples(published, history, self._unsent())
        length = task.mechanism.length
        if task.kind == TRAINING:
            vector = published.model.update(published.catalogue, kept, examples, length, stop=stop)
        else:
            reports = trend_reports(published, kept, examples, self._offer.published_since, stop)
            [vector] = trend_codes.vectors(Window(task.opens), reports, devices=1)
        return np.asarray(task.integers(vector.reshape(1, length), Randomness(), limit)[0])

    def _unsent(self) -> Unsent:
        last = self._last_upload
        window = self._task.closes - self._task.opens
        return Unsent(
            since=max(last, self._began - self._offer.recent),
            lone_since=max(last, self._began - window),
            until=self._began,
        )

    def _charge(self, integers: Integers | None) -> Integers:
        """Write the charge, and return the integers that it has paid for."""
        with self._store.writing() as db:
            # The reader may have changed their mind while the device computed.
            now = DeviceRecord.read(db)
            if not now.training:
                raise DismissalError(OPTED_OUT)
            ledger = self._ledger(db)
            was_erased = now.erasures != self._device.erasures
            was_sent = ledger.last_upload != self._last_upload  # by another process
            if integers is None or was_erased or was_sent:
                integers = np.zeros(self._task.mechanism.length, np.int64)
            return ledger.charge(integers)

    def _ledger(self, db: sqlite3.Connection) -> UploadLedger:
        return UploadLedger(db, self._policy, self._offer, self._began, self._period_start)
