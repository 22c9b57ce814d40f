"""Cohorts' noisy sums, checked and added up."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.protocol.rounds import NoisySum, Round, Transport


@dataclass(frozen=True)
class PooledSum:
    total: NDArray[np.float64]  # in the gradient's units
    variance: float  # of the noise on each value
    devices: int

    @classmethod
    def empty(cls, length: int) -> "PooledSum":
        return cls(np.zeros(length), 0.0, 0)

    @classmethod
    def of(cls, mechanism: Mechanism, answer: NoisySum | None) -> "PooledSum":
        """A cohort adds nothing if it was abandoned, or if no honest devices could give its sum."""
        if (
            answer is None
            or answer.devices < mechanism.min_survivors
            or not mechanism.could_sum_to(answer.total, answer.devices)
        ):
            return cls.empty(mechanism.length)
        variance = answer.devices * mechanism.share_variance / mechanism.scale**2
        return cls(answer.total / mechanism.scale, variance, answer.devices)

    @classmethod
    def collect(cls, transport: Transport, round_: Round) -> list["PooledSum"]:
        """Run a round, and return each cohort's."""
        answers = zip(round_.cohorts, transport.collect(round_), strict=True)
        return [cls.of(cohort.mechanism, answer) for cohort, answer in answers]

    def __add__(self, other: "PooledSum") -> "PooledSum":
        return PooledSum(
            self.total + other.total, self.variance + other.variance, self.devices + other.devices
        )

    @property
    def mean(self) -> NDArray[np.float64]:
        """Every device counts once, whatever it clicked."""
        return self.total / self.devices

    @property
    def noise(self) -> float:
        """The standard deviation of the noise on each value of the mean."""
        return math.sqrt(self.variance) / self.devices
