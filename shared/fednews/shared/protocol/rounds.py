"""What the server asks of devices, and what it gets back, whatever carries it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fednews.shared.catalogue import Epoch, InputShape
from fednews.shared.privacy.plan import Cohort


@dataclass(frozen=True)
class Publication:
    """What devices fetch once, before the rounds."""

    epoch: Epoch
    model: str
    shape: InputShape
    loss: str = "pairwise"
    layer_dropout: float = 0.0


@dataclass(frozen=True)
class Task:
    """One step of a method that only simulated devices run."""

    number: int
    step: str
    members: NDArray[np.int64]  # places on the roster, ascending
    weights: NDArray[np.float32]
    articles: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass(frozen=True)
class PlainSum:
    total: NDArray[np.floating]
    devices: int


@dataclass(frozen=True)
class Round:
    number: int
    weights: NDArray[np.float32]  # the user model, then the adapter
    cohorts: list[Cohort]
    task: Task | None = None  # what devices mask, in place of the gradient for `weights`


@dataclass(frozen=True)
class NoisySum:
    total: NDArray[np.int64]
    devices: int


@dataclass(frozen=True)
class Requests:
    """One stage of secure aggregation, for many devices."""

    number: int
    stage: int  # 0 for the invitations
    messages: dict[int, bytes]
    weights: NDArray[np.float32] | None  # with the invitations only
    task: Task | None = None  # likewise


@dataclass(frozen=True)
class Replies:
    messages: dict[int, bytes] = field(default_factory=dict)
    refusals: dict[int, str] = field(default_factory=dict)  # of invitations, with the reason


def hash_weights(weights: NDArray[np.float32]) -> bytes:
    return hashlib.sha256(weights.astype("<f4").tobytes()).digest()


class Transport(Protocol):
    """The server's way to the devices."""

    @property
    def readers(self) -> int:
        """The size of the roster."""

    @property
    def deployed(self) -> bool:
        """Whether the devices are real, and so always mask and take no seed."""

    def publish(self, publication: Publication) -> None: ...

    def wait_for(self, round_: Round) -> None:
        """Return once enough devices can be reached for the round to be worth its charge."""

    def collect(self, round_: Round) -> Sequence[NoisySum | None]:
        """Return each cohort's sum, or None for one that was abandoned.

        Raise RefusalError if so many devices refuse the plan that no cohort can form.
        """
