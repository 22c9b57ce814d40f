"""The server's side of one round, for one cohort."""

import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fednews.shared.aggregation import framing, keys, shamir
from fednews.shared.aggregation import messages_pb2 as pb
from fednews.shared.aggregation.masked_mechanism import MaskedMechanism
from fednews.shared.errors import RefusalError
from fednews.shared.protocol import wire
from fednews.shared.protocol.rounds import NoisySum

# Other sets of shares to try, when a wrong share spoils a secret.
REBUILD_TRIES = 64
_system_random = random.SystemRandom()
_KEYS, _SHARES, _MASKED, _REVEAL = range(len(framing.REPLIES))  # the stages, in order


class Aggregator:
    """Collects one cohort's masked vectors, and unmasks their sum.

    Send `requests`, `receive` replies until all are in or a deadline passes, then `advance`. When
    `requests` is empty the round is over, and `result` is the sum or, if abandoned, None.
    """

    def __init__(
        self, mechanism: MaskedMechanism, identities: Mapping[int, bytes], weights_hash: bytes
    ) -> None:
        """Seat the members at random, and prepare their invitations.

        `identities` has each member's Ed25519 key, under the number that the caller uses.
        """
        if len(identities) != mechanism.cohort:
            raise ValueError("the mechanism is for a cohort of another size")
        self.result: NoisySum | None = None
        self._mechanism = mechanism
        self._graph = mechanism.graph
        self._identities = identities
        self._round_id = os.urandom(framing.ROUND_ID_BYTES)
        self._terms = framing.round_terms(self._round_id, mechanism, weights_hash)
        self._members = _system_random.sample(list(identities), len(identities))  # by seat
        self._seats = {member: seat for seat, member in enumerate(self._members)}
        self._limits = framing.reply_sizes(mechanism)
        self._probe = X25519PrivateKey.generate()  # only to try out devices' public keys
        self._stage = _KEYS
        self._answered: list[set[int]] = [set() for _ in framing.REPLIES]  # seats, by stage
        self._peers: dict[int, pb.Peer] = {}
        self._inboxes: dict[int, dict[int, bytes]] = defaultdict(dict)  # by recipient, then sender
        self._total = np.zeros(mechanism.length, "<u4")
        self._revealed: dict[int, dict[int, bytes]] = defaultdict(dict)  # by owner, then holder
        encoded = wire.encode_mechanism(mechanism)
        self.requests = {
            member: self._request(invite=pb.Invite(mechanism=encoded, seat=seat))
            for member, seat in self._seats.items()
        }

    def receive(self, member: int, data: bytes) -> None:
        """Take a reply. One that is refused changes nothing, and its sender may try again."""
        if member not in self.requests:
            raise RefusalError("the sender is not in the round, or no longer")
        seat = self._seats[member]
        stage = self._stage
        if seat in self._answered[stage]:
            raise RefusalError("the sender has already answered")
        reply = framing.parse(
            pb.Reply,
            data,
            limit=self._limits[stage],
            stage=framing.REPLIES[stage],
            round_id=self._round_id,
        )
        handlers = [self._take_keys, self._take_shares, self._take_masked, self._take_reveal]
        handlers[stage](seat, reply)
        self._answered[stage].add(seat)

    def advance(self) -> None:
        """Close the stage. Whoever has not answered has dropped out."""
        if not self.requests:
            return
        closed = self._stage
        remaining = self._answered[closed]
        self._stage += 1
        self.requests = {}
        if closed == _REVEAL:
            self.result = self._unmask()
        elif len(remaining) >= self._mechanism.min_survivors:
            self.requests = self._requests_after(closed, remaining)

    def _requests_after(self, closed: int, remaining: set[int]) -> dict[int, bytes]:
        """Return the next request for each member whose seat answered the stage that closed."""
        bitmap = framing.pack_seats(remaining, self._mechanism.cohort)
        requests = {}
        for seat in remaining:
            if closed == _KEYS:
                peers = [self._peers[other] for other in self._around(seat, remaining)]
                neighbours = pb.Neighbours(joined=len(remaining), peers=peers)
                request = self._request(neighbours=neighbours)
            elif closed == _SHARES:
                letters = self._inboxes.pop(seat, {})
                request = self._request(inbox=framing.pack_letters(letters))
            else:
                request = self._request(survivors=bitmap)
            requests[self._members[seat]] = request
        return requests

    def _take_keys(self, seat: int, reply: pb.Reply) -> None:
        # Checked here too, or one bad message would make all its sender's neighbours leave.
        peer = pb.Peer(seat=seat, identity=self._identities[self._members[seat]], keys=reply.keys)
        keys.verify(peer, self._terms)
        for key in (peer.keys.mask, peer.keys.seal):
            keys.agree(self._probe, key, b"probe")
        self._peers[seat] = peer

    def _take_shares(self, seat: int, reply: pb.Reply) -> None:
        neighbours = set(self._around(seat, self._answered[_KEYS]))
        letters = framing.unpack_letters(reply.shares, neighbours, keys.SEALED_BYTES)
        if len(letters) < len(neighbours):
            raise RefusalError("a neighbour's share is missing")
        for recipient, letter in letters.items():
            self._inboxes[recipient][seat] = letter

    def _take_masked(self, seat: int, reply: pb.Reply) -> None:
        if len(reply.masked) != self._total.nbytes:
            raise RefusalError("the vector has the wrong length")
        self._total += np.frombuffer(reply.masked, "<u4")

    def _take_reveal(self, seat: int, reply: pb.Reply) -> None:
        neighbours = set(self._around(seat, self._answered[_SHARES]))
        shares = framing.unpack_letters(reply.reveal, neighbours, shamir.SECRET_BYTES)
        for owner, share in shares.items():
            self._revealed[owner][seat] = share

    def _unmask(self) -> NoisySum | None:
        """Return the sum without its masks, or None if a secret cannot be rebuilt."""
        survivors = self._answered[_MASKED]
        secrets = {}
        for seat in self._answered[_SHARES]:
            public = self._peers[seat].keys
            if seat in survivors:
                secret = self._rebuild(seat, keys.seed_hash, public.seed_hash)
            elif self._around(seat, survivors):
                secret = self._rebuild(seat, keys.public_key, public.mask)
            else:
                continue  # none of its masks is in the sum
            if secret is None:
                return None
            secrets[seat] = secret
        keys.apply_masks(self._total, self._masks_left(secrets, survivors))
        return NoisySum(self._total.view("<i4").astype(np.int64), len(survivors))

    def _masks_left(
        self, secrets: dict[int, bytes], survivors: set[int]
    ) -> Iterator[tuple[bytes, bool]]:
        """Yield the key of each mask that is still in the sum, and whether adding it cancels it.

        Those are survivors' own masks, and the halves of pairs that dropouts never added.
        """
        for seat, secret in secrets.items():
            if seat in survivors:
                yield keys.self_mask_key(secret, self._terms), False
                continue
            own = X25519PrivateKey.from_private_bytes(secret)
            for other in self._around(seat, survivors):
                key = keys.pair_mask_key(own, self._peers[other].keys.mask, self._terms)
                yield key, seat < other

    def _rebuild(
        self, seat: int, commit: Callable[[bytes], bytes], expected: bytes
    ) -> bytes | None:
        """Return the seat's secret that `commit` maps to `expected`, if its shares give one."""
        held = self._revealed[seat]
        threshold = self._graph.threshold
        points = enumerate(self._graph.around(seat), 1)
        shares = [(point, held[holder]) for point, holder in points if holder in held]
        if len(shares) < threshold:
            return None
        for _ in range(REBUILD_TRIES):
            secret = shamir.combine(dict(shares[:threshold]))
            if commit(secret) == expected:
                return secret
            _system_random.shuffle(shares)
        return None

    def _around(self, seat: int, among: set[int]) -> list[int]:
        return [other for other in self._graph.around(seat) if other in among]

    def _request(self, **stage: Any) -> bytes:
        request = pb.Request(version=framing.VERSION, round_id=self._round_id, **stage)
        return request.SerializeToString()
