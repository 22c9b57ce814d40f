"""When devices upload in a replay: by the SDK's timer, while they are online and a task is open."""

import numpy as np

from fednews.shared.protocol.pacing import COMPUTE_SECONDS, UPLOAD_SECONDS, next_tick
from fednews.shared.protocol.trending import Floats, Integers, Window
from fednews.simulations.config import Config
from fednews.simulations.replay.presence import Presence

_HALVINGS = 24  # of a window, to find the moment at which it is full


class Timers:
    """The ticks at which each device makes an upload, and stays online long enough to send it."""

    def __init__(self, presence: Presence, config: Config) -> None:
        self._config = config
        self._phases = presence.phases
        phases = presence.phases[presence.readers]
        first = next_tick(presence.starts, phases, UPLOAD_SECONDS)
        last = next_tick(presence.ends - COMPUTE_SECONDS, phases, UPLOAD_SECONDS) - UPLOAD_SECONDS
        has_tick = last > first - UPLOAD_SECONDS / 2
        # A last stretch that belongs to nobody, in which every search ends.
        self._readers = np.append(presence.readers[has_tick], len(presence.phases))
        self._first = np.append(first[has_tick], np.inf)
        self._last = np.append(last[has_tick], 0)
        self._index = (
            self._readers + 1j * self._last
        )  # complex numbers sort by one part, then other

    def first_after(self, readers: Integers, times: Floats) -> Floats:
        """Return each reader's first tick after their time, or infinity if they never return."""
        stretches = self._index.searchsorted(readers + 1j * times, side="right")
        ticks = next_tick(times, self._phases[readers], UPLOAD_SECONDS)
        ticks = np.maximum(ticks, self._first[stretches])
        return np.where(self._readers[stretches] == readers, ticks, np.inf)

    def open_until(self, window: Window) -> tuple[float, int]:
        """Return when a window's task closes, on its time or on enough uploads, and how many."""
        start = float(window.start)
        end = start + self._config.trending.window
        stretches = np.flatnonzero((self._first < end) & (self._last >= start))
        phases = self._phases[self._readers[stretches]]
        first = np.maximum(self._first[stretches], next_tick(start, phases, UPLOAD_SECONDS))
        last = self._last[stretches] + UPLOAD_SECONDS / 2

        def uploads_before(moment: float) -> int:
            ticks = np.ceil((np.minimum(last, moment) - first) / UPLOAD_SECONDS)
            return int(ticks.clip(min=0).sum())

        enough = self._config.window_uploads
        if uploads_before(end) > enough:
            for _ in range(_HALVINGS):
                middle = (start + end) / 2
                start, end = (middle, end) if uploads_before(middle) < enough else (start, middle)
        return end, uploads_before(end)
