"""What the server asks of devices, and what it gets back, whatever carries it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fednews.shared.catalogue import Epoch, InputShape
from fednews.shared.plan import Cohort


@dataclass(frozen=True)
class Publication:
    """What devices fetch once, before the rounds."""

    epoch: Epoch
    model: str
    shape: InputShape


@dataclass(frozen=True)
class Round:
    number: int
    weights: NDArray[np.float32]  # the user model, then the adapter
    cohorts: list[Cohort]


@dataclass(frozen=True)
class NoisySum:
    total: NDArray[np.int64]
    devices: int


class Transport(Protocol):
    """The server's way to the devices."""

    @property
    def readers(self) -> int:
        """The size of the roster."""

    def publish(self, publication: Publication) -> None: ...

    def collect(self, round_: Round) -> list[NoisySum]:
        """Return each cohort's sum."""
