"""What the readers of a scored log have to report for trending, under the SDK's cuts."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fednews.shared.protocol import trending
from fednews.shared.protocol.trending import Floats, Integers, Reports, Window
from fednews.simulations.config import Config
from fednews.simulations.devices.examples import choose_candidates
from fednews.simulations.log import Log, Ragged
from fednews.simulations.replay.lobbies import Meeting, meetings
from fednews.simulations.replay.presence import Presence, moments, replayed_windows
from fednews.simulations.replay.timers import Timers


class TrendClients:
    """A log's devices as time passes: when they call, and what they then know.

    `logits` are the frozen model's, beside the log's candidates.
    """

    def __init__(self, log: Log, logits: NDArray[np.float32], config: Config) -> None:
        self.log = log
        self.times = moments(log)
        self.presence = Presence.of(log, config)
        self._logits = logits
        self._config = config
        self._keys = trending.article_keys(log.articles.ids)

        if log.drawn_negatives and config.uses_helper:  # a real device has only the clicks
            is_kept = log.labels
            counts = log.candidates.count(is_kept)
            has_choice = np.zeros(len(log), bool)
        else:
            shape = replace(config.shape, candidates=trending.MAX_CANDIDATES)
            everything = np.ones(len(log.articles), bool)
            is_kept, counts, has_choice = choose_candidates(log, everything, shape)
        self._places = np.flatnonzero(is_kept)  # of the candidates that a device reads
        self._kept = Ragged(log.candidates.values[is_kept], counts)
        self.is_lone = ~has_choice
        is_reported = has_choice | (config.uses_helper & (log.candidates.count(log.labels) > 0))
        reported = np.flatnonzero(is_reported)
        self._in_time_order = reported[self.times[reported].argsort(kind="stable")]
        self._sorted_times = self.times[self._in_time_order]

    @cached_property
    def meetings(self) -> dict[int, list[Meeting]]:
        """Each window's cohorts, by its start."""
        return meetings(self.presence, replayed_windows(self.log, self._config), self._config)

    @cached_property
    def timers(self) -> Timers:
        """When devices upload."""
        return Timers(self.presence, self._config)

    def between(self, start: float, end: float) -> Integers:
        """Return the impressions of this time that have anything to report, oldest first."""
        first, stop = self._sorted_times.searchsorted([start, end])
        return self._in_time_order[first:stop]

    def reports(self, window: Window, devices: Integers, impressions: Integers) -> Reports:
        """Return what devices report of their latest impressions, among these.

        `devices` numbers the owner of each of the `impressions`, which are oldest first.
        """
        order = devices.argsort(kind="stable")
        from_last = devices[order].searchsorted(devices[order], "right") - np.arange(len(order))
        latest = order[from_last <= self._config.max_impressions]
        kept, owners = self._kept.places(impressions[latest])
        articles = self._kept.values[kept]
        clicked = self.log.labels[self._places[kept]]
        logits: Floats = self._logits[self._places[kept]].astype(np.float64)
        expected = trending.expected_clicks(logits, clicked, owners)
        live = self.log.published[articles] >= self._config.trending.published_since(window.start)
        return Reports(
            devices=devices[latest][owners][live],
            keys=self._keys[articles[live]],
            clicked=clicked[live],
            expected=expected[live],
            is_lone=self.is_lone[impressions[latest]][owners][live],
        )

    def for_cohort(self, window: Window, readers: Integers, sent: Floats) -> tuple[Reports, Floats]:
        """Return the reports of these members of a window's cohorts, and when each made its own.

        `readers` is sorted, and numbers the devices. `sent` has the time of each one's last report.
        """
        called = np.empty(len(readers))
        for meeting in self.meetings[window.start]:
            _, own, theirs = np.intersect1d(readers, meeting.readers, True, return_indices=True)
            called[own] = meeting.called[theirs]
        pace = self._config.trending
        impressions = self.between(window.start - pace.recent, window.start + pace.window)
        impressions = impressions[np.isin(self.log.reader[impressions], readers)]
        devices = readers.searchsorted(self.log.reader[impressions])
        since = np.maximum(sent, called - pace.recent)
        times = self.times[impressions]
        is_new = (times > since[devices]) & (times <= called[devices])
        return self.reports(window, devices[is_new], impressions[is_new]), called
