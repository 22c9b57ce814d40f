"""Devices that take part in secure aggregation. One host may speak for many."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from numpy.typing import NDArray

from fednews.client.ledger.in_memory import Ledger
from fednews.client.policy import Policy
from fednews.shared.aggregation.device import DeviceRound, Invitation
from fednews.shared.aggregation.keys import derive
from fednews.shared.errors import RefusalError
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import Replies, Requests, hash_weights

Gradients = Callable[[NDArray[np.float32], NDArray[np.int64]], NDArray[np.float32]]


def no_gradients(weights: NDArray[np.float32], devices: NDArray[np.int64]) -> NDArray[np.float32]:
    return np.zeros((len(devices), len(weights)), np.float32)


@dataclass
class Devices:
    """Devices are numbered by their place in `reader_ids`, here and in the ledger."""

    reader_ids: list[str]
    policy: Policy
    ledger: Ledger
    identity_secret: bytes
    gradients: Gradients  # from weights and devices, to [devices, length]
    rounds: dict[int, DeviceRound] = field(default_factory=dict)

    def identities(self) -> list[bytes]:
        devices = range(len(self.reader_ids))
        return [self._identity(device).public_key().public_bytes_raw() for device in devices]

    def answer(
        self, requests: Requests, noise: Callable[[int], Randomness] | None = None
    ) -> Replies:
        """Answer one stage. Only a simulation gives `noise`, a source for each device."""
        messages = {d: m for d, m in requests.messages.items() if 0 <= d < len(self.reader_ids)}
        replies = Replies()
        if requests.weights is not None:
            self._join(messages, requests.weights, noise, replies)
            return replies
        for device, message in messages.items():
            if device in self.rounds:  # a restart has lost the round's secrets: a dropout
                with suppress(RefusalError):
                    replies.messages[device] = self.rounds[device].answer(message)
                if self.rounds[device].finished:
                    del self.rounds[device]
        return replies

    def _join(
        self,
        messages: dict[int, bytes],
        weights: NDArray[np.float32],
        noise: Callable[[int], Randomness] | None,
        replies: Replies,
    ) -> None:
        self.rounds.clear()
        cohorts: dict[tuple[bytes, object], dict[int, Invitation]] = defaultdict(dict)
        for device, message in messages.items():
            try:
                invitation = Invitation.parse(message)
                self.policy.check(invitation.mechanism)
                if invitation.mechanism.length != len(weights):
                    raise RefusalError("the plan is for vectors of another length")
                cohorts[invitation.round_id, invitation.mechanism][device] = invitation
            except RefusalError as refusal:
                replies.refusals[device] = str(refusal)
        weights_hash = hash_weights(weights)
        for invitations in cohorts.values():
            terms, invited = next(iter(invitations.values())), np.fromiter(invitations, np.int64)
            charged = self.ledger.charge(invited, terms.mechanism, terms.round_id)
            for device in np.setdiff1d(invited, charged).tolist():
                replies.refusals[device] = "the round is over the privacy budget, or is a replay"
            for device, vector in zip(
                charged.tolist(), self._vectors(weights, charged), strict=True
            ):
                upload = terms.mechanism.privatise(vector, noise(device) if noise else Randomness())
                self.rounds[device], replies.messages[device] = DeviceRound.join(
                    invitations[device], upload, weights_hash, self._identity(device)
                )

    def _vectors(
        self, weights: NDArray[np.float32], devices: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """A failure may depend on clicks, so it gives zeros and nobody is told.

        The devices are split until it is cornered: one reader must not change another's vector.
        """
        try:
            return self.gradients(weights, devices)
        except Exception:
            if len(devices) <= 1:
                return no_gradients(weights, devices)
            return np.concatenate(
                [self._vectors(weights, half) for half in np.array_split(devices, 2)]
            )

    def _identity(self, device: int) -> Ed25519PrivateKey:
        purpose = b"identity" + self.reader_ids[device].encode()
        return Ed25519PrivateKey.from_private_bytes(derive(self.identity_secret, purpose))
