"""An aggregator's share of a task's sum: adding uploads to it, noising it, and combining two."""

import hashlib
from collections.abc import Mapping

import numpy as np

from fednews.shared.errors import RefusalError
from fednews.shared.prio3 import field
from fednews.shared.privacy.noise import skellam
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.mechanism import Integers, UploadMechanism


def empty_share(mechanism: UploadMechanism) -> pb.SumShare:
    """Return the share of a sum with no upload in it."""
    return pb.SumShare(elements=bytes(8 * mechanism.length), checksum=bytes(32))


def with_uploads(share: pb.SumShare, accepted: Mapping[bytes, field.Elements]) -> pb.SumShare:
    """Return the share with these uploads' shares added. They are given by their nonces."""
    elements = np.frombuffer(share.elements, "<u8")
    checksum = int.from_bytes(share.checksum)
    for nonce in accepted:
        checksum ^= int.from_bytes(hashlib.sha256(nonce).digest())
    return pb.SumShare(
        elements=field.encode(field.total(np.stack([elements, *accepted.values()]), axis=0)),
        uploads=share.uploads + len(accepted),
        checksum=checksum.to_bytes(32),
    )


def with_noise(
    share: pb.SumShare, mechanism: UploadMechanism, randomness: Randomness
) -> pb.SumShare:
    """Return the share with a whole noise added. Store the result before anyone else sees it."""
    noise = field.from_integers(skellam(mechanism.variance, mechanism.length, randomness))
    noisy = field.add(np.frombuffer(share.elements, "<u8"), noise)
    return pb.SumShare(elements=field.encode(noisy), uploads=share.uploads, checksum=share.checksum)


def combine(leader: pb.SumShare, helper: pb.SumShare, mechanism: UploadMechanism) -> Integers:
    """Return the sum of devices' integers and of both noises, or refuse shares that differ."""
    if (leader.uploads, leader.checksum) != (helper.uploads, helper.checksum):
        raise RefusalError(
            f"the helper has added up other uploads: {helper.uploads:,}, against {leader.uploads:,}"
        )
    try:
        halves = [field.decode(share.elements, mechanism.length) for share in (leader, helper)]
    except ValueError as error:
        raise RefusalError(f"the helper's share of the sum is malformed: {error}") from error
    return field.to_integers(field.add(*halves)) - leader.uploads * mechanism.reach
