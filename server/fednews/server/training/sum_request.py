"""The one way to ask cohorts for a noisy sum: in training and trending, simulated or real."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.server.training.pooled_sum import PooledSum
from fednews.shared.privacy.plan import Cohort, Plan
from fednews.shared.protocol.rounds import NoisySum, Query, Round


@dataclass(frozen=True)
class SumRequest:
    """A query, and the plan that sets the clip and the noise of every answer to it."""

    query: Query
    plan: Plan

    def __post_init__(self) -> None:
        if self.query.length != self.plan.length:
            raise ValueError("the plan is for vectors of another length than the query's")

    def round(self, groups: Iterable[NDArray[np.int64]] | None = None) -> Round:
        """Return the round for these groups of readers, or else for those whose turn it is."""
        if groups is None:
            return Round(self.query, self.plan.cohorts(self.query.number))
        return Round(self.query, [self.cohort(members) for members in groups])

    def cohort(self, members: NDArray[np.int64]) -> Cohort:
        """Return these readers as a cohort, with the noise that their number needs."""
        return Cohort(members, self.plan.calibrate(len(members)))

    def read(self, cohort: Cohort, answer: NoisySum | None) -> PooledSum:
        """Check a cohort's answer, and turn its integers back into the vectors' units."""
        return PooledSum.of(cohort.mechanism, answer)
