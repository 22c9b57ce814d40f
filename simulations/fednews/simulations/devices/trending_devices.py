"""Simulated devices' answers to a window of trending."""

import numpy as np
from numpy.typing import NDArray

from fednews.shared.protocol.rounds import Round
from fednews.shared.protocol.trending import SparseVectors, Window
from fednews.simulations.config import Config
from fednews.simulations.devices.simulated_devices import SimulatedDevices
from fednews.simulations.devices.trend_clients import TrendClients


class TrendingDevices(SimulatedDevices):
    """The readers of a scored log. A round's number is its window's start."""

    def __init__(self, clients: TrendClients, own: range, config: Config, secret: bytes) -> None:
        super().__init__(clients.log, own, config, secret)
        self._trend_clients, self._sent = clients, np.full(len(own), -np.inf)
        # Any of them may have been in every round of training.
        budget, used = self.devices.ledger.budget, 1 - config.trending_share
        self.devices.ledger.spent[:] = used * budget.renyi_limit, used * budget.exposure_limit

    @property
    def lasting(self) -> dict[str, NDArray[np.float64]]:
        return super().lasting | {"sent": self._sent}

    def _clipped_sum(
        self, round_: Round, readers: NDArray[np.int64], clip: float
    ) -> NDArray[np.float64]:
        return self._send(round_.number, readers - self.own.start).total()

    def _vectors(
        self, weights: NDArray[np.float32], devices: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        assert self._requests
        return self._send(self._requests.number, devices).dense(len(devices))

    def _send(self, start: int, devices: NDArray[np.int64]) -> SparseVectors:
        clients = self._trend_clients
        vectors = clients.vectors(Window(start), self.own.start + devices, self._sent[devices])
        self._sent[devices] = start + clients.pace.window
        return vectors
