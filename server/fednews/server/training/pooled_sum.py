"""Cohorts' noisy sums, checked and added up."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import InputError
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.protocol.rounds import NoisySum


@dataclass(frozen=True)
class PooledSum:
    """The noisy sums of any number of cohorts, added up."""

    total: NDArray[np.float64]  # in the gradient's units
    variance: float  # of the noise on each value
    devices: int
    cohorts: int = 1  # that are in it

    @classmethod
    def empty(cls, length: int) -> "PooledSum":
        """Return the sum of no cohort."""
        return cls(np.zeros(length), variance=0.0, devices=0, cohorts=0)

    @classmethod
    def of(cls, mechanism: Mechanism, answer: NoisySum | None) -> "PooledSum":
        """Return one cohort's sum. It is empty if abandoned, or if no honest devices give it."""
        if (
            answer is None
            or answer.devices < mechanism.min_survivors
            or not mechanism.could_sum_to(answer.total, answer.devices)
        ):
            return cls.empty(mechanism.length)
        variance = answer.devices * mechanism.share_variance / mechanism.scale**2
        return cls(answer.total / mechanism.scale, variance, answer.devices)

    def __add__(self, other: "PooledSum") -> "PooledSum":
        return PooledSum(
            total=self.total + other.total,
            variance=self.variance + other.variance,
            devices=self.devices + other.devices,
            cohorts=self.cohorts + other.cohorts,
        )

    @property
    def mean(self) -> NDArray[np.float64]:
        """The mean vector, in which every device counts once, whatever it clicked."""
        if not self.devices:
            raise InputError(
                "a noisy sum has no mean, because no device is in it: too many dropped out, or "
                "their budgets are spent. Each sum uses one of a reader's max_participations"
            )
        return self.total / self.devices

    @property
    def noise(self) -> float:
        """The standard deviation of the noise on each value of the mean."""
        return math.sqrt(self.variance) / self.devices
