"""Simulated devices' uploads: summed as they are, or really shared, proved and sealed."""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fednews.shared.protocol.rounds import Uploaded
from fednews.shared.uploads.mechanism import Integers
from fednews.shared.uploads.task import Task
from fednews.shared.uploads.upload import make_upload

# Devices' vectors are made and rounded in batches of about this many values.
VALUES_AT_A_TIME = 1_000_000


def batches(devices: Integers, length: int) -> list[Integers]:
    """Cut devices into groups whose vectors of this length take little memory."""
    size = max(1, VALUES_AT_A_TIME // length)
    return [devices[first : first + size] for first in range(0, len(devices), size)]


def as_uploaded(task: Task, integers: Integers, sealing_key: bytes, times: int = 1) -> Uploaded:
    """Upload each row so many times: as real messages if there is a key, and else as their sum."""
    if not sealing_key:
        return Uploaded(times * integers.sum(0), count=times * len(integers), uploads=[])
    identity = Ed25519PrivateKey.generate()  # a simulated leader counts no device's uploads
    rows = integers.repeat(times, axis=0)
    uploads = [make_upload(task, row, sealing_key, identity) for row in rows]
    return Uploaded(np.zeros(task.mechanism.length, np.int64), count=0, uploads=uploads)
