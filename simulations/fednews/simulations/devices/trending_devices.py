"""Simulated devices' answers to a window of trending."""

import numpy as np
from numpy.typing import NDArray

from fednews.shared.protocol.rounds import Query
from fednews.shared.protocol.trending import SparseVectors, Window
from fednews.simulations.config import Config
from fednews.simulations.devices.simulated_devices import SimulatedDevices
from fednews.simulations.devices.trend_clients import TrendClients


class TrendingDevices(SimulatedDevices):
    """The devices of a scored log's readers, which answer queries for trends."""

    def __init__(self, clients: TrendClients, own: range, config: Config, secret: bytes) -> None:
        super().__init__(clients.log, own, config, secret)
        self._trend_clients = clients
        self._sent = np.full(len(own), -np.inf)  # the time up to which each has reported
        # Any of them may have been in every round of training.
        budget = self.devices.ledger.budget
        used = 1 - config.trending_share
        self.devices.ledger.spent[:] = used * budget.renyi_limit, used * budget.exposure_limit

    @property
    def lasting(self) -> dict[str, NDArray[np.float64]]:
        """The arrays that devices keep from window to window."""
        return super().lasting | {"sent": self._sent}

    def _clipped_sum(
        self, query: Query, devices: NDArray[np.int64], clip: float
    ) -> NDArray[np.float64]:
        return self._send(query.number, devices).total()

    def _vectors(self, query: Query, devices: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._send(query.number, devices).dense(len(devices))

    def _send(self, start: int, devices: NDArray[np.int64]) -> SparseVectors:
        clients = self._trend_clients
        vectors = clients.vectors(Window(start), self.own.start + devices, self._sent[devices])
        self._sent[devices] = start + clients.pace.window
        return vectors
