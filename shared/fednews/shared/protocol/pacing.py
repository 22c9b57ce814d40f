"""When a device calls, and how fast it spends. The SDK and replay both follow these rules.

Each function takes one device's numbers, or arrays of many devices' numbers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fednews.shared.gateway.calls import MAX_WAIT_SECONDS

# The seconds between the calls of `Client.start`, unless the app gives others.
UPLOAD_SECONDS = 60.0
COHORT_SECONDS = 900.0
COMPUTE_SECONDS = 1.0
# One upload to a trending task may use this share of the turns that the device has saved up.
SPENDING_RATE = 0.5


def next_tick(after: Any, phase: Any, every: float) -> Any:
    """Return the first moment later than `after` at which a device's timer for uploads fires.

    It follows from the clock and the device's public phase alone, so it runs on across restarts.
    """
    return (np.floor(after / every - phase) + 1 + phase) * every


def grace_seconds(open_seconds: float) -> float:
    """Return how long after a task has closed the leader still takes uploads that were paid for."""
    return min(10.0, max(2.0, open_seconds / 4))


def cohort_wait(every: float) -> float:
    """Return how long a device that calls at this interval waits for a cohort."""
    return min(max(every, 60), MAX_WAIT_SECONDS)


def has_turn(last: Any, now: Any, period: float, phase: Any) -> Any:
    """Return whether a device whose last turn in a cohort was at `last` may have one `now`.

    It has one turn in each period, from whenever it is installed, and loses those that it misses.
    Its phase shifts its periods, or devices that are always online would all come at once.
    """
    return np.floor(now / period - phase) > np.floor(last / period - phase)


def jittered(pause: float, draw: Any) -> Any:
    """Return the pause after a call for a cohort, from a uniform draw. It spreads devices out."""
    return pause * (0.75 + draw / 2)


@dataclass(frozen=True)
class Pace:
    """A device saves up one turn every `turn_seconds`, and never holds more than `max_turns`.

    A turn is the cost of one vector of the full norm. The device keeps one number, the time by
    which it is `full` again. So it starts full whenever it is installed, and an absence of any
    length allows no larger burst. The pace only spreads a budget out; the ledger enforces it.
    """

    turn_seconds: float
    max_turns: float

    def saved(self, full: Any, now: Any) -> Any:
        """Return the turns that a device holds now."""
        return self.max_turns - (self._believed(full, now) - now) / self.turn_seconds

    def after(self, full: Any, now: Any, turns: Any) -> Any:
        """Return when a device that spends these turns now will be full again."""
        return self._believed(full, now) + turns * self.turn_seconds

    def _believed(self, full: Any, now: Any) -> Any:
        """A time beyond what spending can lead to comes from a wrong clock or an earlier plan."""
        is_possible = full <= now + (self.max_turns + 1) * self.turn_seconds
        return np.where(is_possible, np.maximum(full, now), now)


def squared_limit(saved: Any, in_task: Any, squared_bound: int) -> Any:
    """Return the squared norm that a device allows its next upload to a trending task.

    `in_task` is the sum of the norms of its earlier ones. Cost grows with the square of that sum,
    so many short vectors tell more than a few long ones: a heavy reader's get shorter, and go on.
    """
    allowed = SPENDING_RATE * np.maximum(saved, 0) * squared_bound
    return np.floor((np.sqrt(in_task**2 + allowed) - in_task) ** 2 + 1e-6).astype(np.int64)
