"""What every message has in common: a version, a round, a stage and a bounded size."""

import hashlib
import struct
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from fednews.shared.aggregation import messages_pb2 as pb
from fednews.shared.aggregation.keys import SEALED_BYTES
from fednews.shared.aggregation.masked_mechanism import MaskedMechanism
from fednews.shared.aggregation.shamir import SECRET_BYTES
from fednews.shared.errors import RefusalError
from fednews.shared.protocol import wire

VERSION = 1
ROUND_ID_BYTES = 16
MAX_REQUEST_BYTES = 256_000  # above MAX_NEIGHBOURS peers
REPLIES = ["keys", "shares", "masked", "reveal"]

Message = TypeVar("Message", pb.Request, pb.Reply)


def parse(
    kind: type[Message], data: bytes, limit: int, stage: str, round_id: bytes | None
) -> Message:
    """Read a message of at most `limit` bytes for this stage and round, or raise RefusalError.

    A `round_id` of None accepts any round, as for an invitation.
    """
    if len(data) > limit:
        raise RefusalError(f"the message has {len(data):,} bytes, and the limit is {limit:,}")
    try:
        message = kind.FromString(data)
    except DecodeError as error:
        raise RefusalError("the message is malformed") from error
    if message.version != VERSION:
        raise RefusalError(f"the message has version {message.version}, not {VERSION}")
    if len(message.round_id) != ROUND_ID_BYTES or round_id not in (None, message.round_id):
        raise RefusalError("the message is for another round")
    found = message.WhichOneof("stage")
    if found != stage:
        raise RefusalError(f"the message is out of order: awaited {stage}, got {found}")
    return message


def round_terms(round_id: bytes, mechanism: MaskedMechanism, weights_hash: bytes) -> bytes:
    """Return a hash of all that a cohort must agree on.

    Neighbours sign it, so none can be told different terms.
    """
    # The order is the protocol's, whatever order the class declares its fields in.
    fields = struct.pack(
        "<IdIQIIIII?",
        mechanism.length,
        mechanism.clip,
        mechanism.sensitivity,
        mechanism.share_variance,
        mechanism.cohort,
        mechanism.min_survivors,
        mechanism.colluders,
        mechanism.neighbours,
        mechanism.threshold,
        mechanism.local,
    )
    return hashlib.sha256(round_id + fields + weights_hash).digest()


def pack_letters(contents: Mapping[int, bytes]) -> pb.Letters:
    """Return a message with one letter, which holds shares, for each seat."""
    letters = [pb.Letter(seat=seat, content=content) for seat, content in contents.items()]
    return pb.Letters(letters=letters)


def unpack_letters(message: pb.Letters, seats: Collection[int], size: int) -> dict[int, bytes]:
    """Return letters' contents by seat. Each must have `size` bytes, and name one of `seats`."""
    contents = {letter.seat: letter.content for letter in message.letters}
    if len(contents) < len(message.letters) or not all(seat in seats for seat in contents):
        raise RefusalError("a share names a seat twice, or one that is no neighbour")
    if any(len(content) != size for content in contents.values()):
        raise RefusalError("a share has the wrong length")
    return contents


def pack_seats(seats: Iterable[int], cohort: int) -> bytes:
    """Return a bitmap with a bit for each seat of the cohort, lowest first, set for `seats`."""
    marked = np.zeros(cohort, bool)
    marked[list(seats)] = True
    return np.packbits(marked, bitorder="little").tobytes()


def unpack_seats(bitmap: bytes, cohort: int) -> list[int]:
    """Return each seat's bit, 0 or 1, from a bitmap that `pack_seats` made."""
    if len(bitmap) != (cohort + 7) // 8:
        raise RefusalError("the list of survivors has the wrong length")
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=cohort, bitorder="little")
    marks: list[int] = bits.tolist()
    return marks


def reply_sizes(mechanism: MaskedMechanism) -> list[int]:
    """Return the bytes of each reply when nobody drops out, which is the most there can be."""
    return [reply.ByteSize() for reply in _blank_round(mechanism).replies]


def round_bytes(mechanism: MaskedMechanism) -> int:
    """Return all that a device receives and sends in the protocol, its masked vector included."""
    requests, replies = _blank_round(mechanism)
    return sum(message.ByteSize() for message in [*requests, *replies])


class _Transcript(NamedTuple):
    requests: list[pb.Request]
    replies: list[pb.Reply]


def _blank_round(mechanism: MaskedMechanism) -> _Transcript:
    """Return one device's messages in a round with no dropouts, with zeros for their contents."""
    seats = range(mechanism.neighbours)
    key = bytes(32)
    keys = pb.Keys(mask=key, seal=key, seed_hash=key, signature=bytes(64))
    peers = [pb.Peer(seat=seat, identity=key, keys=keys) for seat in seats]
    sealed = pack_letters(dict.fromkeys(seats, bytes(SEALED_BYTES)))
    requests = [
        pb.Request(invite=pb.Invite(mechanism=wire.encode_mechanism(mechanism), seat=0)),
        pb.Request(neighbours=pb.Neighbours(joined=mechanism.cohort, peers=peers)),
        pb.Request(inbox=sealed),
        pb.Request(survivors=pack_seats([], mechanism.cohort)),
    ]
    replies = [
        pb.Reply(keys=keys),
        pb.Reply(shares=sealed),
        pb.Reply(masked=bytes(4 * mechanism.length)),
        pb.Reply(reveal=pack_letters(dict.fromkeys(seats, bytes(SECRET_BYTES)))),
    ]
    for messages in (requests, replies):
        for message in messages:
            message.version = VERSION
            message.round_id = bytes(ROUND_ID_BYTES)
    return _Transcript(requests, replies)
