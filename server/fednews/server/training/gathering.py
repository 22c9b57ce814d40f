"""When waiting devices become a cohort. A server's lobby and replay both follow this rule."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]
Integers = NDArray[np.int64]
# Every cohort adds a full noise, so waiting pays while the crowd grows. With visits of random
# length, signal over noise is best when as many have gone as this share of those who wait.
GONE_SHARE = 0.75


@dataclass(frozen=True)
class Gathering:
    """A full cohort starts at once.

    A smaller one starts when a member can wait no longer, or when devices are going away so fast
    that the crowd has stopped growing.
    """

    min_cohort: int
    max_cohort: int
    gather_seconds: float  # how long a device waits for a full cohort before a smaller one will do

    def ready(
        self, arrived: Times, leaves: Times, minima: Integers, room: int, gone: int, now: float
    ) -> Integers:
        """Return which waiting devices should start a cohort now, if any.

        They are given in order of arrival, each with the smallest cohort that it accepts. `room` is
        how many more devices the round or window takes, and `gone` how many have gone away unserved
        since the last cohort.
        """
        largest = min(self.max_cohort, room)
        members = _willing(minima, largest)
        due = np.minimum(leaves[members], arrived[members] + self.gather_seconds)
        is_due = len(members) == largest or (due <= now).any() or gone >= GONE_SHARE * len(members)
        return members if is_due and len(members) >= self.min_cohort else members[:0]


def _willing(minima: Integers, largest: int) -> Integers:
    """Return the largest group whose members all accept its size, first come first served."""
    ascending = np.sort(minima)[: max(0, largest)]
    sizes = np.arange(1, len(ascending) + 1)
    size = sizes[ascending <= sizes].max(initial=0)
    return np.flatnonzero(minima <= size)[:size]
