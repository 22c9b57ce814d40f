"""Which readers a round can ask, and which of them it chooses."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fednews.shared.errors import InputError
from fednews.shared.privacy.round_plan import RoundPlan
from fednews.simulations.conditions.readers import NO_TASTE, activity, favourite_categories
from fednews.simulations.config import Config
from fednews.simulations.log import Log
from fednews.simulations.methods.method import Readers


class Attendance:
    """The readers of each round, under the options `attendance` and `cohorts_by`.

    The `log` is needed only if one of them is set. Nothing here depends on earlier calls, so a
    resumed run meets the same readers.
    """

    def __init__(self, config: Config, readers: int, log: Log | None = None) -> None:
        self._config = config
        self._readers = readers
        self._log = log
        self._schedules: dict[RoundPlan, list[Readers]] = {}
        self.has_chosen = False  # whether any round has taken only a part of the readers

    def present(self, number: int) -> Readers:
        """Return the readers who are online in a round, ascending."""
        if self._config.attendance == "always":
            return np.arange(self._readers)
        assert self._log
        return np.unique(self._log.reader[self._rounds == number]).astype(np.int64)

    def sample(self, number: int, count: int) -> Readers:
        """Draw up to `count` of those who are online: at random, or else neighbours in order."""
        draws = np.random.default_rng([self._config.seed or 0, number])
        self.has_chosen |= count < self._readers
        present = self.present(number)
        if count >= len(present):
            return present
        if self._config.cohorts_by == "chance":
            return np.sort(present[draws.choice(len(present), count, replace=False)])
        in_order = self._order[np.isin(self._order, present)]
        return np.sort(np.roll(in_order, -draws.integers(len(present)))[:count])

    def group(self, number: int, groups: int) -> Readers:
        """Return the round's turn of so many fixed groups, which share no reader."""
        self.has_chosen |= groups > 1
        return np.sort(np.array_split(self._order, groups)[number % groups])

    def members(self, number: int, plan: RoundPlan) -> Readers:
        """Return a round's readers under a plan, in order. Nobody passes its cap."""
        self.has_chosen |= plan.readers_per_round < self._readers
        if plan not in self._schedules:
            self._schedules[plan] = list(self._schedule(plan))
        return self._schedules[plan][number]

    def _schedule(self, plan: RoundPlan) -> Iterator[Readers]:
        """Each round takes those online who have had the fewest turns, and then goes in order."""
        turns = np.zeros(self._readers, np.int64)
        for number in range(plan.rounds):
            able = self._order[np.isin(self._order, self.present(number))]
            able = able[turns[able] < plan.max_participations]
            chosen = able[turns[able].argsort(kind="stable")[: plan.readers_per_round]]
            turns[chosen] += 1
            yield chosen

    @cached_property
    def _rounds(self) -> Readers:
        """The round in which each impression falls, if the log's time is cut into equal parts."""
        assert self._log
        seconds = self._log.seconds - self._log.seconds.min()
        return np.asarray(seconds * self._config.rounds // (seconds.max() + 1))

    @cached_property
    def _order(self) -> Readers:
        """All readers, shuffled, and then sorted by what `cohorts_by` names."""
        shuffled = np.random.default_rng(self._config.seed or 0).permutation(self._readers)
        if self._config.cohorts_by == "chance":
            return shuffled
        assert self._log
        if self._config.cohorts_by == "activity":
            keys = activity(self._log)
        else:
            keys = favourite_categories(self._log)
            if (keys == NO_TASTE).all():
                raise InputError("cohorts_by is taste, and no reader's history has a category")
        return shuffled[keys[shuffled].argsort(kind="stable")]
