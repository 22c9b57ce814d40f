"""The one message that a device sends: making it, and what the leader can check of it alone."""

import hashlib
import os
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fednews.shared.errors import RefusalError
from fednews.shared.prio3.sum_vec import NONCE_BYTES, PUBLIC_SHARE_BYTES, RANDOM_BYTES, Prio3SumVec
from fednews.shared.uploads import sealing
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.mechanism import Integers, UploadMechanism
from fednews.shared.uploads.task import Task

_SIGNATURE_BYTES = 64


def make_upload(
    task: Task, integers: Integers, sealing_key: bytes, identity: Ed25519PrivateKey
) -> pb.Upload:
    """Split a device's integers into two shares with their proofs, and seal the helper's."""
    nonce = os.urandom(NONCE_BYTES)
    shards = task.prio3.shard(integers + task.mechanism.reach, nonce, os.urandom(RANDOM_BYTES))
    info = sealing.binding(task.id, nonce, shards.public_share)
    upload = pb.Upload(
        task=task.id,
        nonce=nonce,
        public_share=shards.public_share,
        leader_share=shards.leader_share,
        sealing_key=sealing_key,
        sealed_share=sealing.seal(shards.helper_share, sealing_key, info),
    )
    sign(upload, identity)
    return upload


def sign(upload: pb.Upload, identity: Ed25519PrivateKey) -> None:
    """Set the upload's identity and signature, by which the leader counts a device's uploads."""
    upload.identity = identity.public_key().public_bytes_raw()
    upload.signature = identity.sign(_signed(upload))


def is_signed(upload: pb.Upload) -> bool:
    """Return whether the device that the upload names has signed it."""
    try:
        identity = Ed25519PublicKey.from_public_bytes(upload.identity)
        identity.verify(upload.signature, _signed(upload))
    except (InvalidSignature, ValueError):
        return False
    return True


def check_sizes(upload: pb.Upload, task: Task) -> None:
    """Raise RefusalError unless each part of the upload has the size that its task gives it."""
    for name, size in _sizes(task.prio3).items():
        found = len(getattr(upload, name))
        if found != size:
            raise RefusalError(f"the upload's {name} has {found:,} bytes, and must have {size:,}")


def upload_bytes(mechanism: UploadMechanism) -> int:
    """Return the size of every upload under this mechanism."""
    sizes = _sizes(Prio3SumVec(mechanism.length, mechanism.levels - 1, context=b""))
    parts: dict[str, Any] = {name: bytes(size) for name, size in sizes.items()}
    return pb.Upload(**parts).ByteSize()


def _sizes(prio3: Prio3SumVec) -> dict[str, int]:
    return {
        "task": hashlib.sha256().digest_size,
        "nonce": NONCE_BYTES,
        "public_share": PUBLIC_SHARE_BYTES,
        "leader_share": prio3.leader_share_bytes,
        "sealing_key": sealing.KEY_BYTES,
        "sealed_share": sealing.SEALED_BYTES,
        "identity": sealing.KEY_BYTES,
        "signature": _SIGNATURE_BYTES,
    }


def _signed(upload: pb.Upload) -> bytes:
    shares = upload.public_share + upload.leader_share + upload.sealing_key + upload.sealed_share
    return b"fednews v1 upload" + upload.task + upload.nonce + hashlib.sha256(shares).digest()
