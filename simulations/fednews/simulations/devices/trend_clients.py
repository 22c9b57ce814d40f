"""Simulated devices' side of trending: the readers of a scored log, as time passes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fednews.server.config.privacy import TrendingPace
from fednews.shared.protocol import trending
from fednews.shared.protocol.trending import Floats, Integers, SparseVectors, Window
from fednews.simulations.log import Log


@dataclass
class TrendClients:
    """Computes what devices report for trending, before noise. Readers are numbered as in `log`."""

    log: Log
    logits: NDArray[np.float32]  # the frozen model's, beside the candidates
    pace: TrendingPace

    def vectors(self, window: Window, readers: Integers, since: Floats) -> SparseVectors:
        """Return each reader's vector for the window, numbered by their places in `readers`.

        `readers` is sorted, and `since` has the time when each last sent a vector.
        """
        log = self.log
        end = window.start + self.pace.window
        order, seconds = self._in_time_order
        first, stop = seconds.searchsorted([end - self.pace.recent, end])
        recent = order[first:stop]
        recent = recent[np.isin(log.reader[recent], readers)]
        devices = readers.searchsorted(log.reader[recent])
        unsent = log.seconds[recent] >= since[devices]
        places, impressions = log.candidates.places(recent[unsent])
        articles = log.candidates.values[places]
        clicked = log.labels[places]
        logits = self.logits[places].astype(np.float64)
        expected = trending.expected_clicks(logits, clicked, impressions)
        live = log.published[articles] >= end - self.pace.circulation
        owners = devices[unsent][impressions]
        return window.vectors(
            owners[live], self._keys[articles[live]], clicked[live], expected[live]
        )

    @cached_property
    def _in_time_order(self) -> tuple[Integers, Integers]:
        """The impressions, oldest first, and their times in seconds."""
        order = self.log.seconds.argsort(kind="stable")
        return order, self.log.seconds[order]

    @cached_property
    def _keys(self) -> NDArray[np.uint64]:
        return trending.article_keys(self.log.articles.ids)
