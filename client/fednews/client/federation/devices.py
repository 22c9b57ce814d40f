"""Many devices in one process, as a simulation or a Flower node runs them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from numpy.typing import NDArray

from fednews.client.ledger.in_memory import Ledger
from fednews.client.ledger.on_node import StoredLedger
from fednews.client.policy import Policy
from fednews.shared.aggregation.device import DeviceRound, Invitation
from fednews.shared.aggregation.keys import derive
from fednews.shared.errors import RefusalError
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import Query, Replies, Requests

Gradients = Callable[[Query, NDArray[np.int64]], NDArray[np.float32]]


def no_gradients(query: Query, devices: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return a vector of zeros for each device: [devices, length]."""
    return np.zeros((len(devices), query.length), np.float32)


@dataclass
class Devices:
    """The devices of many readers, which answer the stages of secure aggregation together.

    Devices are numbered by their place in `reader_ids`, here and in the ledger.
    """

    reader_ids: list[str]
    policy: Policy
    ledger: Ledger | StoredLedger
    identity_secret: bytes
    gradients: Gradients  # from a query and devices, to [devices, length]
    rounds: dict[int, DeviceRound] = field(default_factory=dict)

    def identities(self) -> list[bytes]:
        """Return each device's public Ed25519 key."""
        devices = range(len(self.reader_ids))
        return [self._identity(device).public_key().public_bytes_raw() for device in devices]

    def answer(
        self, requests: Requests, noise: Callable[[int], Randomness] | None = None
    ) -> Replies:
        """Answer one stage. Only a simulation gives `noise`, a source for each device."""
        messages = {
            device: message
            for device, message in requests.messages.items()
            if 0 <= device < len(self.reader_ids)
        }
        if requests.query:
            return self._join(messages, requests.query, noise)
        replies = Replies()
        for device, message in messages.items():
            if device not in self.rounds:  # a restart has lost the round's secrets: a dropout
                continue
            with suppress(RefusalError):
                replies.messages[device] = self.rounds[device].answer(message)
            if self.rounds[device].finished:
                del self.rounds[device]
        return replies

    def _join(
        self,
        messages: dict[int, bytes],
        query: Query,
        noise: Callable[[int], Randomness] | None,
    ) -> Replies:
        """Answer invitations: check the policy, charge the ledger, and only then read clicks."""
        self.rounds.clear()
        replies = Replies()
        cohorts: dict[tuple[bytes, Mechanism], dict[int, Invitation]] = defaultdict(dict)
        for device, message in messages.items():
            try:
                invitation = self._checked_invitation(message, query.length)
                cohorts[invitation.round_id, invitation.mechanism][device] = invitation
            except RefusalError as refusal:
                replies.refusals[device] = str(refusal)

        digest = query.digest
        for (round_id, mechanism), invitations in cohorts.items():
            invited = np.fromiter(invitations, np.int64)
            decision = self.ledger.admit(invited, mechanism, round_id)
            replies.refusals.update(decision.refusals())
            vectors = self._vectors(query, decision.accepted)
            for device, vector in zip(decision.accepted.tolist(), vectors, strict=True):
                randomness = noise(device) if noise else Randomness()
                upload = mechanism.privatise(vector, randomness)
                self.rounds[device], replies.messages[device] = DeviceRound.join(
                    invitations[device], upload, digest, self._identity(device)
                )
        return replies

    def _checked_invitation(self, message: bytes, length: int) -> Invitation:
        invitation = Invitation.parse(message)
        self.policy.check(invitation.mechanism)
        if invitation.mechanism.length != length:
            raise RefusalError("the plan is for vectors of another length")
        return invitation

    def _vectors(self, query: Query, devices: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the devices' gradients, with zeros for any device whose computation fails.

        A failure may depend on clicks, so nobody is told. The devices are halved until the one that
        fails is alone, because one reader must not change another's vector.
        """
        try:
            return self.gradients(query, devices)
        except Exception:
            if len(devices) <= 1:
                return no_gradients(query, devices)
            halves = np.array_split(devices, 2)
            return np.concatenate([self._vectors(query, half) for half in halves])

    def _identity(self, device: int) -> Ed25519PrivateKey:
        purpose = b"identity" + self.reader_ids[device].encode()
        return Ed25519PrivateKey.from_private_bytes(derive(self.identity_secret, purpose))
