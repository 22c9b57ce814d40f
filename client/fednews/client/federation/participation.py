"""One cohort, from the device's side of the gateway.

The vector is computed first, in a slot of fixed length. After that nothing reads a click, so what
is sent, and when, is the same whatever the reader did.
"""

import time
from functools import partial

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from numpy.typing import NDArray

from fednews.client.federation.connection import Connection, Conversation
from fednews.client.federation.fixed_time import on_time
from fednews.client.federation.outcome import OPTED_OUT, Outcome
from fednews.client.feed.history import History
from fednews.client.feed.onnx_graph import Stop
from fednews.client.feed.published_model import PublishedModel
from fednews.client.feed.trends import recent_examples, trend_reports
from fednews.client.ledger.spending import DeviceLedger, period_start
from fednews.client.policy import Policy
from fednews.client.store import DeviceRecord
from fednews.shared.aggregation.device import DeviceRound, Invitation
from fednews.shared.errors import NetworkError, RefusalError, StorageError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol import trending, wire
from fednews.shared.protocol.pacing import has_turn
from fednews.shared.protocol.rounds import hash_weights
from fednews.shared.storage.database import Database

_LATER_REPLIES = ["sealed shares", "noised and masked vector", "neighbours' shares"]


class Participation:
    """One device's attempt to join a training round or a trending window."""

    def __init__(
        self,
        store: Database,
        policy: Policy,
        connection: Connection,
        published: PublishedModel,
        device: DeviceRecord,
        offer: pb.Offer | pb.TrendOffer,
    ) -> None:
        self._store = store
        self._policy = policy
        self._connection = connection
        self._published = published
        self._device = device
        self._offer = offer
        self._charged = False
        self._began = time.time()
        self._period_start = period_start(policy)
        # What the device asks to join, and what its whole cohort must agree that it computed on.
        if isinstance(offer, pb.TrendOffer):
            self._name = trending.Window(offer.window).name
            self._weights_hash = self._name
        else:
            _, self._name = published.names
            self._weights_hash = hash_weights(published.model.weights)
        self._identity = Ed25519PrivateKey.from_private_bytes(self._device.identity)

    def run(self, wait: float) -> Outcome:
        """Take part if a cohort forms within `wait` seconds, and return how it went."""
        try:
            self._take_part(wait)
        except (RefusalError, NetworkError, StorageError) as error:
            return Outcome("dropped", str(error)) if self._charged else Outcome.of(error)
        return Outcome("contributed")

    def is_due(self) -> bool:
        """Return whether the device's own pace gives it a turn. The server checks too."""
        offer = self._offer
        is_window = isinstance(offer, pb.TrendOffer)
        with self._store.reading() as db:
            last = DeviceLedger(db, self._policy).last_cohort(is_window, self._began)
        if isinstance(offer, pb.Offer):
            return not self._began - last < offer.pause_seconds
        if not offer.turn_seconds > 0:
            return True
        phase = trending.phase_of(self._device.public_key)
        return bool(has_turn(last, offer.window, offer.turn_seconds, phase))

    def _take_part(self, wait: float) -> None:
        length = self._check_offer().length
        compute = partial(self._compute, length)
        vector = on_time(compute, self._policy.compute_seconds, self._connection.closed)
        if vector is None or vector.shape != (length,):
            vector = np.zeros(length, np.float32)
        self._upload(vector, wait)

    def _check_offer(self) -> Mechanism:
        """Return the offered mechanism, or refuse it.

        The offer binds nobody. Checking it spares a cohort a device that would only refuse.
        """
        proposed = wire.decode_mechanism(self._offer.mechanism)
        self._policy.check(proposed)
        with self._store.reading() as db:
            DeviceLedger(db, self._policy, self._period_start).check(proposed)
        if proposed.length > calls.MAX_LENGTH:
            raise RefusalError(f"the round's vector has over {calls.MAX_LENGTH:,} values")
        return proposed

    def _upload(self, vector: NDArray[np.float32], wait: float) -> None:
        """Wait for a cohort, and answer the four stages of secure aggregation."""
        stage_seconds = self._offer.stage_seconds
        if not 0 < stage_seconds < calls.MAX_STAGE_SECONDS:
            stage_seconds = calls.MAX_STAGE_SECONDS
        # Four stages, and as long as a fifth for the server's own work between them.
        with self._connection.conversation(wait + 5 * stage_seconds) as server:
            self._ask_to_join(server, wait)
            invitation = Invitation.parse(server.receive().stage)
            device_round, keys = self._accept(invitation, vector)
            server.send("public keys for the round", pb.Frame(stage=keys))
            for what in _LATER_REPLIES:
                reply = device_round.answer(server.receive().stage)
                server.send(what, pb.Frame(stage=reply))
            server.receive()  # the end, which shows that the last reply arrived

    def _compute(self, length: int, stop: Stop) -> NDArray[np.float32]:
        """Return the reader's vector before clipping: a gradient, or a window's sketch."""
        published = self._published
        offer = self._offer
        with self._store.reading() as db:
            stop.watch(db)
            kept = published.kept(db)
            history = History.for_upload(db, self._policy, self._period_start)
            if isinstance(offer, pb.TrendOffer):
                since = max(self._device.trended, self._began - offer.recent)
                examples = recent_examples(published, history, since)
            else:
                examples = published.examples(history, kept)
        if isinstance(offer, pb.TrendOffer):
            reports = trend_reports(published, kept, examples, offer.published_since, stop)
            [vector] = trending.Window(offer.window).vectors(reports).dense(1)
            return np.asarray(vector)
        return published.model.update(published.catalogue, kept, examples, length, stop=stop)

    def _ask_to_join(self, server: Conversation, wait: float) -> None:
        challenge = server.receive().challenge
        if len(challenge) != calls.CHALLENGE_BYTES:
            raise RefusalError("the server sent no challenge")
        join = pb.Join(
            identity=self._device.public_key,
            signature=self._identity.sign(calls.signed_challenge(challenge)),
            model=self._name,
            min_cohort=self._policy.min_cohort,
            wait_seconds=wait,
        )
        server.send("request to join", pb.Frame(join=join))

    def _accept(
        self, invitation: Invitation, vector: NDArray[np.float32]
    ) -> tuple[DeviceRound, bytes]:
        """Check and charge the invitation, add noise, and return the round and its first reply."""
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
            account = DeviceLedger(db, self._policy, self._period_start)
            is_paid_for = account.charge(mechanism, invitation.round_id, trending=is_window)
            if is_window:
                db.execute("UPDATE device SET trended = ?", (self._began,))
        self._charged = True
        erased_while_waiting = now.erasures != self._device.erasures
        if erased_while_waiting or not is_paid_for:
            vector = np.zeros_like(vector)
        upload = mechanism.privatise(vector, Randomness())
        return DeviceRound.join(invitation, upload, self._weights_hash, self._identity)
