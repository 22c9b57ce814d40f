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
    log: Log
    logits: NDArray[np.float32]  # the frozen model's, beside the candidates
    pace: TrendingPace

    def vectors(self, window: Window, readers: Integers, since: Floats) -> SparseVectors:
        """Return the readers' vectors, by their places. `since` is when each last sent one."""
        log, end = self.log, window.start + self.pace.window
        order, seconds = self._in_time
        recent = order[slice(*seconds.searchsorted([end - self.pace.recent, end]))]
        recent = recent[np.isin(log.reader[recent], readers)]
        devices = readers.searchsorted(log.reader[recent])
        unsent = log.seconds[recent] >= since[devices]
        places, impressions = log.candidates.places(recent[unsent])
        articles, clicked = log.candidates.values[places], log.labels[places]
        logits = self.logits[places].astype(np.float64)
        expected = trending.expected_clicks(logits, clicked, impressions)
        live = log.published[articles] >= end - self.pace.circulation
        owners = devices[unsent][impressions]
        return window.vectors(
            owners[live], self._keys[articles[live]], clicked[live], expected[live]
        )

    @cached_property
    def _in_time(self) -> tuple[Integers, Integers]:
        order = self.log.seconds.argsort(kind="stable")
        return order, self.log.seconds[order]

    @cached_property
    def _keys(self) -> NDArray[np.uint64]:
        return trending.article_keys(self.log.articles.ids)
