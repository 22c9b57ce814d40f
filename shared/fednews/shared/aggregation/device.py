"""A device's side of one round.

The vector is fixed before the keys are made, and each request is answered once, in order. So one
set of masks covers one vector, and of a neighbour's two secrets one at most is ever revealed.
"""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray

from fednews.shared.aggregation import framing, keys, shamir
from fednews.shared.aggregation import messages_pb2 as pb
from fednews.shared.aggregation.masked_mechanism import MaskedMechanism
from fednews.shared.errors import RefusalError
from fednews.shared.protocol import wire


@dataclass(frozen=True)
class Invitation:
    """A round's first request, which gives its terms and the device's seat.

    Check it against the policy and charge it before joining.
    """

    round_id: bytes
    mechanism: MaskedMechanism
    seat: int

    @classmethod
    def parse(cls, data: bytes) -> "Invitation":
        """Read an invitation, or raise RefusalError if it is malformed or its terms cannot hold."""
        request = framing.parse(
            pb.Request, data, limit=framing.MAX_REQUEST_BYTES, stage="invite", round_id=None
        )
        mechanism = wire.decode_mechanism(request.invite.mechanism)
        if request.invite.seat >= mechanism.cohort:
            raise RefusalError("the seat is outside the cohort")
        return cls(request.round_id, mechanism, request.invite.seat)


class DeviceRound:
    """One device's secrets in one round, and its answers to the server's requests.

    A refused request changes nothing.
    """

    def __init__(self, state: pb.DeviceState) -> None:
        self._state = state
        self._mechanism = wire.decode_mechanism(state.invite.mechanism)
        self._seat = state.invite.seat

    @classmethod
    def join(
        cls,
        invitation: Invitation,
        upload: NDArray[np.int64],
        weights_hash: bytes,
        identity: Ed25519PrivateKey,
    ) -> tuple["DeviceRound", bytes]:
        """Make fresh keys for `upload`, the noised integers. Return the round and its reply."""
        mechanism = invitation.mechanism
        if upload.shape != (mechanism.length,):
            raise ValueError("the upload does not have the mechanism's length")
        state = pb.DeviceState(
            round_id=invitation.round_id,
            invite=pb.Invite(mechanism=wire.encode_mechanism(mechanism), seat=invitation.seat),
            terms=framing.round_terms(invitation.round_id, mechanism, weights_hash),
            awaits="neighbours",
            upload=upload.astype("<u4").tobytes(),  # modulo 2^32, so noise is never cut short
            mask_secret=shamir.new_secret(),
            seal_secret=os.urandom(32),
            seed=shamir.new_secret(),
        )
        public = pb.Keys(
            mask=keys.public_key(state.mask_secret),
            seal=keys.public_key(state.seal_secret),
            seed_hash=keys.seed_hash(state.seed),
        )
        keys.sign(identity, state.terms, invitation.seat, public)
        device = cls(state)
        return device, device._reply(keys=public)

    @classmethod
    def resume(cls, suspended: bytes) -> "DeviceRound":
        """Return the round whose secrets `suspend` gave."""
        return cls(pb.DeviceState.FromString(suspended))

    def suspend(self) -> bytes:
        """Return the round's secrets, to be kept in memory only and resumed once."""
        return self._state.SerializeToString()

    @property
    def finished(self) -> bool:
        """Whether the last request has been answered."""
        return self._state.awaits == "nothing"

    def answer(self, data: bytes) -> bytes:
        """Return the reply to the request that is due, or raise RefusalError."""
        state = self._state
        request = framing.parse(
            pb.Request,
            data,
            limit=framing.MAX_REQUEST_BYTES,
            stage=state.awaits,
            round_id=state.round_id,
        )
        if state.awaits == "neighbours":
            return self._share(request.neighbours)
        if state.awaits == "inbox":
            return self._mask(request.inbox)
        return self._reveal(request.survivors)

    def _share(self, neighbours: pb.Neighbours) -> bytes:
        """Answer the neighbours' keys with a sealed share of both secrets for each of them."""
        state = self._state
        graph = self._mechanism.graph
        places = {seat: place for place, seat in enumerate(graph.around(self._seat))}
        peers = {peer.seat: peer for peer in neighbours.peers}
        if len(peers) < len(neighbours.peers) or not peers.keys() <= places.keys():
            raise RefusalError("a seat is listed twice, or is no neighbour")
        if len({peer.identity for peer in peers.values()}) < len(peers):
            raise RefusalError("one device holds two seats")
        self._require(devices=neighbours.joined, neighbours=len(peers))
        pairs = self._agree_on_keys(peers)

        key_shares = shamir.split(state.mask_secret, graph.neighbours, graph.threshold)
        seed_shares = shamir.split(state.seed, graph.neighbours, graph.threshold)
        letters = {}
        for seat, pair in pairs.items():
            state.pairs[seat].CopyFrom(pair)
            shares = key_shares[places[seat]] + seed_shares[places[seat]]
            letters[seat] = keys.seal(pair.seal_key, self._seat, seat, shares)
        state.awaits = "inbox"
        state.mask_secret = b""
        state.seal_secret = b""
        return self._reply(shares=framing.pack_letters(letters))

    def _agree_on_keys(self, peers: dict[int, pb.Peer]) -> dict[int, pb.DeviceState.Pair]:
        """Check each neighbour's signature, and derive the two keys that it shares with us."""
        state = self._state
        mask_secret = X25519PrivateKey.from_private_bytes(state.mask_secret)
        seal_secret = X25519PrivateKey.from_private_bytes(state.seal_secret)
        pairs = {}
        for seat, peer in peers.items():
            keys.verify(peer, state.terms)
            pairs[seat] = pb.DeviceState.Pair(
                mask_key=keys.pair_mask_key(mask_secret, peer.keys.mask, state.terms),
                seal_key=keys.agree(seal_secret, peer.keys.seal, b"seal" + state.terms),
            )
        return pairs

    def _mask(self, inbox: pb.Letters) -> bytes:
        """Keep the neighbours' shares, and answer with the masked vector."""
        state = self._state
        letters = framing.unpack_letters(inbox, set(state.pairs), keys.SEALED_BYTES)
        # An inbox does not say how many devices are left, so only neighbours are counted here.
        self._require(devices=self._mechanism.cohort, neighbours=len(letters))
        for seat in set(state.pairs) - set(letters):
            del state.pairs[seat]
        masks = [(keys.self_mask_key(state.seed, state.terms), True)]
        for seat, letter in letters.items():
            pair = state.pairs[seat]
            # A damaged letter costs its sender one share. To leave would let it stop the round.
            pair.shares = keys.unseal(pair.seal_key, seat, self._seat, letter)
            adds = self._seat < seat  # the lower seat adds the mask, and the higher subtracts it
            masks.append((pair.mask_key, adds))
            pair.mask_key = b""
            pair.seal_key = b""
        words = np.frombuffer(state.upload, "<u4").copy()
        keys.apply_masks(words, masks)
        state.awaits = "survivors"
        state.upload = b""
        state.seed = b""
        return self._reply(masked=words.tobytes())

    def _reveal(self, bitmap: bytes) -> bytes:
        """Answer with a share of each surviving neighbour's seed, and of each dropout's key."""
        state = self._state
        survived = framing.unpack_seats(bitmap, self._mechanism.cohort)
        if not survived[self._seat]:
            raise RefusalError("this device sent its vector, but is not among the survivors")
        surviving_neighbours = [seat for seat in state.pairs if survived[seat]]
        self._require(devices=survived.count(1), neighbours=len(surviving_neighbours))
        shares = {}
        for seat, pair in sorted(state.pairs.items()):
            if pair.shares:
                key_share = pair.shares[: shamir.SECRET_BYTES]
                seed_share = pair.shares[shamir.SECRET_BYTES :]
                shares[seat] = seed_share if survived[seat] else key_share
        state.awaits = "nothing"
        state.pairs.clear()
        return self._reply(reveal=framing.pack_letters(shares))

    def _require(self, devices: int, neighbours: int) -> None:
        """Refuse to go on if too few devices, or too few neighbours, are left."""
        least = self._mechanism.min_survivors
        threshold = self._mechanism.threshold
        if devices < least:
            raise RefusalError(f"only {devices} devices are left, and the minimum is {least}")
        if neighbours < threshold:
            raise RefusalError(f"only {neighbours} neighbours are left, and {threshold} are needed")

    def _reply(self, **stage: Any) -> bytes:
        reply = pb.Reply(version=framing.VERSION, round_id=self._state.round_id, **stage)
        return reply.SerializeToString()
