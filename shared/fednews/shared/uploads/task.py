"""A task: one round of training or one window of trending, with all that fixes its cost."""

import hashlib
import struct
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import RefusalError
from fednews.shared.prio3.sum_vec import Prio3SumVec
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.mechanism import Floats, Integers, UploadMechanism

TRAINING = pb.Task.TRAINING
TRENDING = pb.Task.TRENDING
VERIFY_KEY_BYTES = 32
HELPER_STATE_BYTES = 16
# Of a vector's encoding, at one field element to a bit. An upload then has under 300,000 bytes.
MAX_BITS = 32_768
MAX_OPEN_SECONDS = 400 * 86_400


def key_hash(verify_key: bytes) -> bytes:
    """Return the hash by which a task commits to its verification key, and does not show it."""
    return hashlib.sha256(verify_key).digest()


@dataclass(frozen=True)
class Task:
    """The terms under which uploads are added up, noised and released once.

    Its id is their hash, and every share is bound to the id. So no term can change after a device
    has paid for its upload.
    """

    kind: pb.Task.Kind
    subject: bytes  # the name of the model's file, or of the window
    mechanism: UploadMechanism
    opens: int
    closes: int
    key_hash: bytes
    # A helper that has lost its database has another name, and so cannot release the task again.
    helper_state: bytes

    @classmethod
    def decode(cls, message: pb.Task) -> Self:
        """Return the task in a message, or refuse it if it is unsafe or too large."""
        try:
            terms = {each.name: getattr(message, each.name) for each in fields(UploadMechanism)}
            mechanism = UploadMechanism(**terms)
        except ValueError as error:
            raise RefusalError(f"the task is refused: {error}") from error
        sizes = len(message.subject), len(message.key_hash), len(message.helper_state)
        if message.kind not in (TRAINING, TRENDING) or sizes != (32, 32, HELPER_STATE_BYTES):
            raise RefusalError("the task is malformed")
        if not 0 <= message.opens < message.closes <= message.opens + MAX_OPEN_SECONDS:
            raise RefusalError("a task must be open for between a second and 400 days")
        if mechanism.length * (mechanism.levels - 1).bit_length() > MAX_BITS:
            raise RefusalError(f"a task's vector may have at most {MAX_BITS:,} bits")
        return cls(
            kind=message.kind,
            subject=message.subject,
            mechanism=mechanism,
            opens=message.opens,
            closes=message.closes,
            key_hash=message.key_hash,
            helper_state=message.helper_state,
        )

    def encode(self) -> pb.Task:
        """Return the task's message."""
        return pb.Task(
            kind=self.kind,
            subject=self.subject,
            opens=self.opens,
            closes=self.closes,
            key_hash=self.key_hash,
            helper_state=self.helper_state,
            **asdict(self.mechanism),
        )

    @cached_property
    def id(self) -> bytes:
        """The SHA-256 of all the terms."""
        mechanism = self.mechanism
        shape = struct.pack("<IIId", self.kind, mechanism.length, mechanism.levels, mechanism.clip)
        noise = struct.pack("<QQ", mechanism.squared_bound, mechanism.variance)
        times = struct.pack("<qq", self.opens, self.closes)
        names = self.subject + self.key_hash + self.helper_state
        return hashlib.sha256(b"fednews v1 task" + shape + noise + times + names).digest()

    @cached_property
    def prio3(self) -> Prio3SumVec:
        """The shares and proofs of this task. They carry each integer plus the `reach`."""
        return Prio3SumVec(
            length=self.mechanism.length,
            largest=self.mechanism.levels - 1,
            context=b"fednews v1 " + self.id,
        )

    def integers(
        self, vectors: Floats, randomness: Randomness, squared_limits: Integers | None = None
    ) -> Integers:
        """Clip, rotate and round each row. A row's limit may keep it shorter than the bound."""
        mechanism = self.mechanism
        if squared_limits is None:
            squared_limits = np.full(len(vectors), mechanism.squared_bound)
        steps = self.rotated(mechanism.clipped(vectors))
        return mechanism.rounded(steps, squared_limits, randomness)

    def vector(self, total: Integers) -> NDArray[np.float64]:
        """Turn a sum of uploads' integers back into the vectors' own axes and units."""
        return np.asarray(_hartley(total.astype(np.float64)) * self._signs / self.mechanism.scale)

    def rotated(self, vectors: Floats) -> Floats:
        """Spread each row evenly over all the values, so that a few levels suit any vector."""
        return _hartley(vectors * self._signs)

    @cached_property
    def _signs(self) -> NDArray[np.float32]:
        stream = hashlib.shake_128(b"fednews v1 rotation" + self.id).digest(self.mechanism.length)
        return np.where(np.frombuffer(stream, np.uint8) & 1, -1, 1).astype(np.float32)


def _hartley(values: Floats) -> Floats:
    """Return the orthonormal Hartley transform along the last axis. It is its own inverse."""
    spectrum = np.fft.fft(values, norm="ortho")
    return np.asarray(spectrum.real - spectrum.imag)
