"""Who is asked in which round, and what share of the budget each round may cost.

Everything here follows from settings and the size of the roster, never from clicks.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.accounting import Budget


@dataclass(frozen=True, kw_only=True)
class RoundPlan(ABC):
    """What the plans of both ways to aggregate have in common. Each adds its own noise."""

    budget: Budget
    readers: int
    rounds: int
    max_participations: int
    length: int
    clip: float
    share: float = 1.0  # of the budget. The rest is reserved for another plan
    # If set, each round's group. The same readers meet again; the few who fit no group stay out.
    groups: tuple[int, ...] = ()
    # The norm of any counters that ride beside the gradient, as a share of `clip`.
    counter_share: float = 0.0

    @property
    @abstractmethod
    def noise_multiplier(self) -> float:
        """The least noise that a server cannot remove from a sum, over the sensitivity."""

    @abstractmethod
    def renyi_per_round(self, order: int) -> float:
        """Return the most that one round costs a reader, at this Rényi order."""

    @property
    def readers_per_round(self) -> int:
        """How many readers one round asks."""
        return self.readers * self.max_participations // self.rounds

    @property
    def whole_clip(self) -> float:
        """The bound on the norm of a device's whole vector, with any counters."""
        return self.clip * math.hypot(1, self.counter_share)

    @property
    def epsilon(self) -> float:
        """The ε of a reader who takes part as often as the cap allows, and spends the reserve."""
        if math.isinf(self.budget.epsilon):
            return math.inf
        reserved = (1 - self.share) * self.budget.renyi_limit
        planned = self.max_participations * self.renyi_per_round(self.budget.order)
        return self.budget.epsilon_after(planned + reserved)

    def epsilon_of(self, turns: int) -> float:
        """Return the ε of so many of this plan's rounds by themselves."""
        return self.budget.least_epsilon(lambda order: turns * self.renyi_per_round(order))

    def describe(self) -> dict[str, Any]:
        """Return the plan's figures for a report. An ε of None means that there is no guarantee."""
        private = math.isfinite(self.epsilon)
        return {
            "epsilon": self.epsilon if private else None,
            "delta": self.budget.delta if private else None,
            "epsilon_of_training": self.epsilon_of(self.max_participations) if private else None,
            "noise_multiplier": self.noise_multiplier,
            "max_participations": self.max_participations,
        }

    def members(self, number: int) -> NDArray[np.int64]:
        """Return a round's readers. Rounds walk around the roster, so nobody passes the cap."""
        if self.groups:
            number = self.groups[number]
        turns = number * self.readers_per_round + np.arange(self.readers_per_round)
        return self._queue[turns % self.readers]

    def most_turns(self, rounds: int) -> int:
        """Return the most that `members` asks any one reader, in the first `rounds`."""
        if self.groups:
            return max(Counter(self.groups[:rounds]).values(), default=0)
        return math.ceil(rounds * self.readers_per_round / self.readers)

    @cached_property
    def _queue(self) -> NDArray[np.int64]:
        # Public. Shuffled only so that a round does not draw on one part of the roster.
        return np.random.default_rng(0).permutation(self.readers)

    def _each_round(self, limit: float) -> float:
        # Just under an even share, so that rounding in a device's total cannot pass the limit.
        return self.share * limit / self.max_participations * (1 - 1e-9)
