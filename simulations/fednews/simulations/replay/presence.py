"""When each reader's device is online. That is public, and follows from the log's times alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fednews.shared.protocol import trending
from fednews.shared.protocol.trending import Floats, Integers, Window
from fednews.simulations.config import Config
from fednews.simulations.log import Log

# A longer pause between two of a reader's impressions starts a new visit.
VISIT_GAP = 1800


def moments(log: Log) -> Floats:
    """Return each impression's time, in seconds since 1970 with their fractions."""
    return log.time.astype("datetime64[ms]").astype(np.int64) / 1000


def replayed_windows(log: Log, config: Config) -> list[Window]:
    """Return the windows of the log's time, less those in which nothing is left to report."""
    pace = config.trending
    starts = np.unique(log.seconds // pace.window * pace.window)
    following = np.append(starts[1:], starts[-1] + pace.window)
    ends = np.minimum(following, starts + pace.window + pace.recent).astype(np.int64)
    spans = zip(starts.tolist(), ends.tolist(), strict=True)
    return [Window(start) for first, end in spans for start in range(first, end, pace.window)]


@dataclass(frozen=True)
class Presence:
    """Stretches of time in which a device is online, by reader and then by time."""

    readers: Integers
    starts: Floats
    ends: Floats
    reader_ids: list[str]

    @classmethod
    def of(cls, log: Log, config: Config) -> Self:
        """Return the log's visits, or else one stretch for each reader that spans the whole log."""
        times = moments(log)
        if config.availability == "always":
            pace = config.trending
            # Long enough before, that devices' calls have spread out.
            start = pace.start_of(times.min()) - 86_400.0
            end = float(pace.start_of(times.max()) + pace.window)
            count = log.readers
            return cls(np.arange(count), np.full(count, start), np.full(count, end), log.reader_ids)
        order = np.lexsort((times, log.reader))
        readers = log.reader[order].astype(np.int64)
        times = times[order]
        is_break = (np.diff(readers) != 0) | (np.diff(times) > max(VISIT_GAP, config.linger))
        firsts = np.flatnonzero(np.append(True, is_break))
        lasts = np.flatnonzero(np.append(is_break, True))
        return cls(readers[firsts], times[firsts], times[lasts] + config.linger, log.reader_ids)

    @cached_property
    def phases(self) -> Floats:
        """Each reader's public phase. A real device takes it from its key, and these from ids."""
        return (trending.article_keys(self.reader_ids) >> np.uint64(32)) / 2**32

    def during(self, start: float, end: float) -> Integers:
        """Return the stretches that overlap this time."""
        return np.flatnonzero((self.starts < end) & (self.ends >= start))
