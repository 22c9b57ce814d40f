"""The two aggregators' work on a batch of uploads, which takes one request and one answer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fednews.shared.errors import RefusalError
from fednews.shared.prio3.field import Elements
from fednews.shared.prio3.sum_vec import (
    HELPER,
    LEADER,
    NONCE_BYTES,
    PUBLIC_SHARE_BYTES,
    Report,
    Verification,
)
from fednews.shared.uploads import sealing
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import Task

# What the leader may ask of the helper. Each is a POST.
HELPER_PATHS = {"keys": "/v1/keys", "verify": "/v1/batches", "release": "/v1/releases"}
MAX_BATCH = 500  # uploads
MAX_BATCH_BYTES = 8_000_000  # of the request, which has none of the leader's long shares


class LeaderBatch:
    """The leader's half: it prepares `request` for the helper, and reads the answer."""

    def __init__(self, task: Task, verify_key: bytes, uploads: Sequence[pb.Upload]) -> None:
        self.request = pb.Batch(task=task.encode(), verify_key=verify_key)
        self._halves: list[Verification] = []  # beside the request's items
        reports = [Report(each.nonce, each.public_share, each.leader_share) for each in uploads]
        halves = task.prio3.verify(LEADER, verify_key, reports)
        for upload, half in zip(uploads, halves, strict=True):
            if half:
                self._halves.append(half)
                self.request.items.add(
                    nonce=upload.nonce,
                    public_share=upload.public_share,
                    sealing_key=upload.sealing_key,
                    sealed_share=upload.sealed_share,
                    verifier_share=half.verifier_share,
                )

    def accepted(self, verdicts: pb.Verdicts) -> dict[bytes, Elements]:
        """Return the leader's share of each upload that has passed, by its nonce."""
        if len(verdicts.messages) != len(self._halves):
            raise RefusalError("the helper's answer does not fit the batch")
        answers = zip(self.request.items, self._halves, verdicts.messages, strict=True)
        return {
            item.nonce: half.output_share
            for item, half, message in answers
            if message == half.joint_seed
        }


class Verdict(NamedTuple):
    """What the helper makes of an upload that it could unseal."""

    message: bytes  # for the leader; empty if the upload is rejected
    share: Elements | None  # of the vector, if it is accepted


def helper_verdicts(
    task: Task,
    verify_key: bytes,
    items: Sequence[pb.Batch.Item],
    secrets: Mapping[bytes, X25519PrivateKey],
) -> dict[bytes, Verdict]:
    """Return the helper's verdicts, by nonce. `secrets` are its sealing keys, by their public ones.

    An item that cannot be unsealed has no verdict, since nothing in it was read. The caller must
    let out only the first verdict on a nonce: a second would show something of the vector.
    """
    opened: dict[bytes, tuple[Report, bytes]] = {}
    for item in items:
        if item.nonce not in opened and (share := _unsealed(task, item, secrets)):
            opened[item.nonce] = Report(item.nonce, item.public_share, share), item.verifier_share
    prio3 = task.prio3
    halves = prio3.verify(HELPER, verify_key, [report for report, _ in opened.values()])
    messages = prio3.decide(
        leader=[verifier_share for _, verifier_share in opened.values()],
        helper=[half.verifier_share if half else b"" for half in halves],
    )
    verdicts = dict.fromkeys(opened, Verdict(b"", None))
    for nonce, half, message in zip(opened, halves, messages, strict=True):
        if half and message == half.joint_seed:
            verdicts[nonce] = Verdict(half.joint_seed, half.output_share)
    return verdicts


def _unsealed(
    task: Task, item: pb.Batch.Item, secrets: Mapping[bytes, X25519PrivateKey]
) -> bytes | None:
    # With other lengths, bytes could move from the public share to the nonce in the same `info`.
    if (len(item.nonce), len(item.public_share)) != (NONCE_BYTES, PUBLIC_SHARE_BYTES):
        return None
    if item.sealing_key not in secrets:
        return None
    info = sealing.binding(task.id, item.nonce, item.public_share)
    return sealing.unseal(item.sealed_share, secrets[item.sealing_key], info)
