"""Simulated devices' answers to a window of trending."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fednews.shared.protocol.pacing import squared_limit
from fednews.shared.protocol.rounds import Query, Uploaded, UploadRequest
from fednews.shared.protocol.trending import Floats, Integers, SparseVectors, Window
from fednews.shared.uploads import trend_codes
from fednews.simulations.config import Config
from fednews.simulations.devices.simulated_devices import SimulatedDevices
from fednews.simulations.devices.uploading import as_uploaded, batches
from fednews.simulations.replay.trend_clients import TrendClients


class TrendingDevices(SimulatedDevices):
    """The devices of a scored log's readers, which answer queries for trends."""

    def __init__(self, clients: TrendClients, own: range, config: Config, secret: bytes) -> None:
        super().__init__(clients.log, own, config, secret)
        self._trend_clients = clients
        self._sent = np.full(len(own), -np.inf)  # the time up to which each has reported
        self._full = np.zeros(len(own))  # when each has saved up all the turns that it may
        # Any of them may have been in every round of training.
        budget = self.ledger.budget
        used = 1 - config.trending_share
        self.ledger.spent[:] = used * budget.renyi_limit, used * budget.exposure_limit

    @property
    def lasting(self) -> dict[str, NDArray[np.float64]]:
        """The arrays that devices keep from window to window."""
        return super().lasting | {"sent": self._sent, "full": self._full}

    def upload(self, request: UploadRequest) -> Uploaded:
        """Return a window's uploads. Those with no new click are all zeros, and are left out."""
        query = request.query
        task = request.task
        pace = self.config.trending.of_uploads
        stays = self._stays(query)
        in_task = np.zeros(len(self.own))
        uploaded = Uploaded.nothing(query.length)
        for devices, now, vectors in self._ticks(Window(query.number), query.values["until"]):
            saved = pace.saved(self._full[devices], now)
            limits = squared_limit(saved, in_task[devices], task.mechanism.squared_bound)
            names = np.stack([self.own.start + devices, now.astype(np.int64)], 1)
            rounding = self._rounding(query, names)
            integers = task.integers(vectors, rounding, limits)
            charges = self.ledger.charge_uploads(
                devices, task.mechanism, integers, in_task[devices]
            )
            in_task[devices] = charges.in_task
            self._full[devices] = pace.after(self._full[devices], now, charges.turns)
            self._sent[devices] = now
            uploaded += as_uploaded(task, charges.integers[stays[devices]], request.sealing_key)
        return uploaded

    def _ticks(
        self, window: Window, until: float
    ) -> Iterator[tuple[Integers, Floats, NDArray[np.float32]]]:
        """Yield batches of devices, each with a tick of its timer and its vector at that tick.

        No device is twice in a batch, and each one's ticks come in order.
        """
        clients = self._trend_clients
        pace = self.config.trending
        impressions = clients.between(window.start - pace.recent, until)
        devices = clients.log.reader[impressions].astype(np.int64) - self.own.start
        is_own = (devices >= 0) & (devices < len(self.own))
        is_unsent = clients.times[impressions[is_own]] >= self._sent[devices[is_own]]
        impressions = impressions[is_own][is_unsent]
        devices = devices[is_own][is_unsent]

        times = clients.times[impressions]
        ticks = clients.timers.first_after(self.own.start + devices, times.clip(min=window.start))
        oldest = ticks - np.where(clients.is_lone[impressions], pace.window, pace.recent)
        waiting = np.flatnonzero((ticks < until) & (times >= oldest))
        while len(waiting):
            owners, firsts, owner_of = np.unique(
                devices[waiting], return_index=True, return_inverse=True
            )
            now = ticks[waiting[firsts]]
            is_now = ticks[waiting] < now[owner_of] + 1
            for places in batches(np.arange(len(owners)), trend_codes.LENGTH):
                chosen = is_now & (owner_of >= places[0]) & (owner_of <= places[-1])
                reports = clients.reports(
                    window, owner_of[chosen] - places[0], impressions[waiting[chosen]]
                )
                yield owners[places], now[places], trend_codes.vectors(window, reports, len(places))
            waiting = waiting[~is_now]

    def _clipped_sum(self, query: Query, devices: Integers, clip: float) -> Floats:
        return self._send(Window(query.number), devices).total()

    def _vectors(self, query: Query, devices: Integers) -> NDArray[np.float32]:
        return self._send(Window(query.number), devices).dense(len(devices))

    def _send(self, window: Window, devices: Integers) -> SparseVectors:
        readers = self.own.start + devices
        reports, called = self._trend_clients.for_cohort(window, readers, self._sent[devices])
        self._sent[devices] = called
        return window.vectors(reports)
