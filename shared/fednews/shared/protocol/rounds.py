"""What the server asks of devices, and what it gets back, whatever carries it."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fednews.shared.catalogue import Epoch, InputShape
from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol import trending
from fednews.shared.uploads.task import Task
from fednews.shared.uploads.uploads_pb2 import Upload

# The two steps that every device knows, real ones too.
GRADIENT = "published gradient"
TRENDS = "trends"
# Counters of quality may follow a gradient. The first says whether the device had any data.
COUNTERS = 3
# Their largest norm, in clips. It adds 4% to the noise on the gradient.
COUNTER_SHARE = 0.3


def counter_unit(clip: float) -> float:
    """Return the value that a counter of 1 has, beside a gradient with this clip."""
    return COUNTER_SHARE * clip / math.sqrt(COUNTERS)


@dataclass(frozen=True)
class Publication:
    """What devices fetch once, before the rounds."""

    epoch: Epoch
    model: str
    shape: InputShape
    loss: str = "pairwise"
    layer_dropout: float = 0.0
    residual: bool = False  # whether the model corrects the floor


@dataclass(frozen=True)
class Query:
    """What the server asks each device to compute: one vector, to be added to the others'."""

    number: int  # of the round; for trending, the start of the window
    step: str  # GRADIENT, TRENDS, or a step that a method defines
    length: int  # of each device's vector
    weights: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    articles: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    values: Mapping[str, float] = field(default_factory=dict)  # any other figures, by their names

    @classmethod
    def for_gradient(cls, number: int, weights: NDArray[np.float32], counters: int = 0) -> Self:
        """Ask for the gradient at these weights, followed by that many counters of quality."""
        return cls(number, GRADIENT, len(weights) + counters, weights)

    @classmethod
    def for_trends(cls, window: trending.Window) -> Self:
        """Ask which articles were clicked more than expected, in a window of trending."""
        return cls(window.start, TRENDS, trending.LENGTH)

    def naming(self, *use: object) -> tuple[object, ...]:
        """Return the name of a seeded stream. Each of a method's own steps gets another one."""
        return use if self.step in (GRADIENT, TRENDS) else (*use, self.step)

    @property
    def digest(self) -> bytes:
        """What a cohort's masks are bound to, so that all its devices must have had one query."""
        if self.step == TRENDS:
            return trending.Window(self.number).name
        return hash_weights(self.weights)


@dataclass(frozen=True)
class PlainSum:
    """Devices' vectors, added up with no masks and no noise but what the method itself adds."""

    total: NDArray[np.floating]
    devices: int


@dataclass(frozen=True)
class Round:
    """A query, and the cohorts that are to answer it with a noisy sum each."""

    query: Query
    cohorts: list[Cohort]


@dataclass(frozen=True)
class NoisySum:
    """One cohort's sum, in its mechanism's integers, and how many devices are in it."""

    total: NDArray[np.int64]
    devices: int


@dataclass(frozen=True)
class Requests:
    """One stage of secure aggregation, for many devices."""

    number: int  # the query's
    stage: int  # 0 for the invitations
    messages: dict[int, bytes]
    query: Query | None  # with the invitations only


@dataclass(frozen=True)
class Replies:
    """Many devices' answers to one stage of secure aggregation."""

    messages: dict[int, bytes] = field(default_factory=dict)
    refusals: dict[int, str] = field(default_factory=dict)  # of invitations, with the reason


@dataclass(frozen=True)
class UploadRequest:
    """A query that simulated devices are to answer with uploads to a task."""

    query: Query
    task: Task
    members: NDArray[np.int64]  # who is asked. For trends it is empty, and their timers decide
    sealing_key: bytes  # the helper's. If it is empty, they skip the shares and proofs


@dataclass(frozen=True)
class Uploaded:
    """What simulated devices uploaded: the real messages, or else the sum of their integers."""

    total: NDArray[np.int64]
    count: int  # of the uploads in `total`
    uploads: list[Upload]

    @classmethod
    def nothing(cls, length: int) -> Self:
        """Return no uploads, of vectors of this length."""
        return cls(np.zeros(length, np.int64), count=0, uploads=[])

    def __add__(self, other: "Uploaded") -> "Uploaded":
        return Uploaded(
            self.total + other.total, self.count + other.count, self.uploads + other.uploads
        )


def hash_weights(weights: NDArray[np.float32]) -> bytes:
    """Return the SHA-256 of weights, as they are sent."""
    return hashlib.sha256(weights.astype("<f4").tobytes()).digest()


class Transport(Protocol):
    """The server's way to the devices."""

    @property
    def readers(self) -> int:
        """The size of the roster."""

    @property
    def deployed(self) -> bool:
        """Whether the devices are real, and so always mask and take no seed."""

    def publish(self, publication: Publication) -> None:
        """Give devices the catalogue's vectors, and the shape of the model."""

    def wait_for(self, round_: Round) -> None:
        """Return once enough devices can be reached for the round to be worth its charge."""

    def collect(self, round_: Round) -> Sequence[NoisySum | None]:
        """Return each cohort's sum, or None for one that was abandoned.

        Raise RefusalError if so many devices refuse the plan that no cohort can form.
        """
