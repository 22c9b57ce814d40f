"""Noisy sums of cohorts or of tasks, checked and added up."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fednews.server.config.privacy import PrivacyOptions
from fednews.shared.errors import InputError
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.protocol.rounds import COUNTERS, NoisySum, counter_unit
from fednews.shared.uploads.plan import AGGREGATORS
from fednews.shared.uploads.task import Task


@dataclass(frozen=True)
class PooledSum:
    """The noisy sums of any number of cohorts, added up, or the sum of one task."""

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

    @classmethod
    def of_task(cls, task: Task, total: NDArray[np.int64], uploads: int) -> "PooledSum":
        """Return a task's sum, from its integers with both aggregators' noise."""
        mechanism = task.mechanism
        return cls(
            task.vector(total), AGGREGATORS * mechanism.variance / mechanism.scale**2, uploads
        )

    def without_counters(self, privacy: PrivacyOptions) -> "PooledSum":
        """Return the sum of the gradients alone, from one in which counters follow them.

        A device that has no budget left uploads zeros, and cannot be told from the others. So for
        uploads, the noisy count of those that had data takes the place of their number.
        """
        devices = self.devices
        if privacy.uses_helper:
            unit = counter_unit(privacy.clip)
            # A count that is lost in the noise must not blow the mean up.
            counted = max(self.total[-COUNTERS], 2 * math.sqrt(self.variance)) / unit
            devices = min(devices, math.ceil(counted))
        return replace(self, total=self.total[:-COUNTERS], devices=devices)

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
