"""What every message has in common: a version, a round, a stage and a bounded size."""

import hashlib
import struct
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple
from typing import TypeVar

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
    """Return the message, if it is the one that is awaited."""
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
    if (found := message.WhichOneof("stage")) != stage:
        raise RefusalError(f"the message is out of order: awaited {stage}, got {found}")
    return message


def round_terms(round_id: bytes, mechanism: MaskedMechanism, weights_hash: bytes) -> bytes:
    """Hash what a cohort must agree on. Neighbours sign it, so none can be told different terms."""
    fields = struct.pack("<IdIQIIIII?", *astuple(mechanism))
    return hashlib.sha256(round_id + fields + weights_hash).digest()


def pack_letters(contents: Mapping[int, bytes]) -> pb.Letters:
    return pb.Letters(letters=[pb.Letter(seat=seat, content=c) for seat, c in contents.items()])


def unpack_letters(message: pb.Letters, seats: Collection[int], size: int) -> dict[int, bytes]:
    contents = {letter.seat: letter.content for letter in message.letters}
    if len(contents) < len(message.letters) or not all(seat in seats for seat in contents):
        raise RefusalError("a share names a seat twice, or one that is no neighbour")
    if any(len(content) != size for content in contents.values()):
        raise RefusalError("a share has the wrong length")
    return contents


def pack_seats(seats: Iterable[int], cohort: int) -> bytes:
    marked = np.zeros(cohort, bool)
    marked[list(seats)] = True
    return np.packbits(marked, bitorder="little").tobytes()


def unpack_seats(bitmap: bytes, cohort: int) -> list[int]:
    if len(bitmap) != (cohort + 7) // 8:
        raise RefusalError("the list of survivors has the wrong length")
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=cohort, bitorder="little")
    marks: list[int] = bits.tolist()
    return marks


def reply_sizes(mechanism: MaskedMechanism) -> list[int]:
    """Return the bytes of each reply when nobody drops out, which is the most there can be."""
    return [reply.ByteSize() for reply in _blank_round(mechanism)[1]]


def round_bytes(mechanism: MaskedMechanism) -> int:
    """Return all that a device receives and sends in the protocol, its masked vector included."""
    requests, replies = _blank_round(mechanism)
    return sum(message.ByteSize() for message in [*requests, *replies])


def _blank_round(mechanism: MaskedMechanism) -> tuple[list[pb.Request], list[pb.Reply]]:
    seats, key = range(mechanism.neighbours), bytes(32)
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
            message.version, message.round_id = VERSION, bytes(ROUND_ID_BYTES)
    return requests, replies
