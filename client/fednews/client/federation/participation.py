"""One round, from the device's side of the gateway.

The vector is computed first, in a slot of fixed length. After that nothing reads a click, so what
is sent, and when, is the same whatever the reader did.
"""

import time
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from numpy.typing import NDArray

from fednews.client.federation.connection import Connection, Conversation
from fednews.client.federation.fixed_time import on_time
from fednews.client.feed.history import History
from fednews.client.feed.onnx_graph import Stop
from fednews.client.feed.published_model import PublishedModel
from fednews.client.feed.trends import recent_examples, trend_vector
from fednews.client.ledger.spending import Account, period_start
from fednews.client.policy import Policy
from fednews.client.store import DeviceRecord
from fednews.shared.aggregation.device import DeviceRound, Invitation
from fednews.shared.errors import DismissalError, NetworkError, RefusalError, StorageError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol import trending, wire
from fednews.shared.protocol.rounds import hash_weights
from fednews.shared.storage.database import Database

OPTED_OUT = "the reader has opted out of training"
_LATER_REPLIES = ["sealed shares", "noised and masked vector", "neighbours' shares"]


@dataclass(frozen=True)
class Outcome:
    """What came of `participate`. It never depends on clicks, and is true if it "contributed".

    "dropped" was charged but did not finish. "idle", "refused" and "offline" cost nothing.
    """

    status: Literal["contributed", "dropped", "idle", "refused", "offline"]
    reason: str = ""

    def __bool__(self) -> bool:
        return self.status == "contributed"

    @classmethod
    def of(cls, error: Exception) -> "Outcome":
        if isinstance(error, DismissalError):
            return cls("idle", str(error))
        return cls("offline" if isinstance(error, NetworkError) else "refused", str(error))


class Participation:
    """One device's attempt to join a training round or a trending window."""

    def __init__(
        self,
        store: Database,
        policy: Policy,
        connection: Connection,
        edition: PublishedModel,
        device: DeviceRecord,
        offer: pb.Offer | pb.TrendOffer,
    ) -> None:
        self._store, self._policy, self._connection = store, policy, connection
        self._edition, self._device = edition, device
        self._offer, self._charged, self._began = offer, False, time.time()
        self._period_start = period_start(policy)
        self._name, self._weights_hash = edition.names[1], hash_weights(edition.model.weights)
        if isinstance(offer, pb.TrendOffer):
            self._name = self._weights_hash = trending.Window(offer.window).name
        self._identity = Ed25519PrivateKey.from_private_bytes(self._device.identity)

    def run(self, wait: float) -> Outcome:
        try:
            self._take_part(wait)
        except (RefusalError, NetworkError, StorageError) as error:
            return Outcome("dropped", str(error)) if self._charged else Outcome.of(error)
        return Outcome("contributed")

    def is_due(self) -> bool:
        """Whether the pace gives this device a turn. The server checks too; this spares a call."""
        if not isinstance(offer := self._offer, pb.TrendOffer):
            return True
        with self._store.reading() as db:
            taken = Account(db, self._policy).windows_since(offer.horizon_began)
        phase = trending.phase_of(self._identity.public_key().public_bytes_raw())
        progress = offer.progress if 0 <= offer.progress <= 1 else 1
        return taken < trending.turns_by(progress, offer.turns, phase)

    def _take_part(self, wait: float) -> None:
        offer = self._offer
        # The offer binds nobody. It spares a cohort a device that would only refuse.
        proposed = wire.decode_mechanism(offer.mechanism)
        self._policy.check(proposed)
        with self._store.reading() as db:
            Account(db, self._policy, self._period_start).check(proposed)
        if proposed.length > calls.MAX_LENGTH:
            raise RefusalError(f"the round's vector has over {calls.MAX_LENGTH:,} values")
        compute = partial(self._compute, proposed.length)
        vector = on_time(compute, self._policy.compute_seconds, self._connection.closed)
        if vector is None or vector.shape != (proposed.length,):
            vector = np.zeros(proposed.length, np.float32)
        stage = (
            offer.stage_seconds
            if 0 < offer.stage_seconds < calls.MAX_STAGE_SECONDS
            else calls.MAX_STAGE_SECONDS
        )
        # A stage's worth again for the server's own work between the four.
        with self._connection.conversation(wait + 5 * stage) as server:
            self._ask_to_join(server, wait)
            device, keys = self._accept(Invitation.parse(server.receive().stage), vector)
            server.send("public keys for the round", pb.Frame(stage=keys))
            for what in _LATER_REPLIES:
                server.send(what, pb.Frame(stage=device.answer(server.receive().stage)))
            server.receive()  # the end, which shows that the last reply arrived

    def _compute(self, length: int, stop: Stop) -> NDArray[np.float32]:
        edition, offer = self._edition, self._offer
        with self._store.reading() as db:
            stop.watch(db)
            kept = edition.kept(db)
            history = History.for_upload(db, self._policy, self._period_start)
            if isinstance(offer, pb.TrendOffer):
                since = max(self._device.trended, self._began - offer.recent)
                examples = recent_examples(edition, history, since)
            else:
                examples = edition.examples(history, kept)
        if isinstance(offer, pb.TrendOffer):
            return trend_vector(edition, kept, examples, offer, stop)
        return edition.model.update(edition.catalogue, kept, examples, length, stop)

    def _ask_to_join(self, server: Conversation, wait: float) -> None:
        challenge = server.receive().challenge
        if len(challenge) != calls.CHALLENGE_BYTES:
            raise RefusalError("the server sent no challenge")
        join = pb.Join(
            identity=self._identity.public_key().public_bytes_raw(),
            signature=self._identity.sign(calls.signed_challenge(challenge)),
            model=self._name,
            min_cohort=self._policy.min_cohort,
            wait_seconds=wait,
        )
        server.send("request to join", pb.Frame(join=join))

    def _accept(
        self, invitation: Invitation, vector: NDArray[np.float32]
    ) -> tuple[DeviceRound, bytes]:
        mechanism = invitation.mechanism
        self._policy.check(mechanism)
        if mechanism.length != len(vector):
            raise RefusalError("the invitation is for vectors of another length than the offer")
        with self._store.writing() as db:
            # The reader may have changed their mind while the device waited.
            now = DeviceRecord.read(db)
            if not now.training:
                raise RefusalError(OPTED_OUT)
            is_window = isinstance(self._offer, pb.TrendOffer)
            account = Account(db, self._policy, self._period_start)
            account.charge(mechanism, invitation.round_id, trending=is_window)
            if is_window:
                db.execute("UPDATE device SET trended = ?", (self._began,))
        self._charged = True
        if now.erasures != self._device.erasures:
            vector = np.zeros_like(vector)
        upload = mechanism.privatise(vector, Randomness())
        return DeviceRound.join(invitation, upload, self._weights_hash, self._identity)
