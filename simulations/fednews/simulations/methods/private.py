"""`private` and `local`: a short vector from each device, clipped, noised and summed in secret."""

from collections.abc import Callable
from typing import Any

from fednews.server.training.learner import Learner
from fednews.server.training.pooled_sum import PooledSum
from fednews.shared.aggregation.framing import round_bytes
from fednews.shared.protocol.rounds import Round
from fednews.simulations.methods.method import Method


class Private(Method):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._learner = Learner(self.recommender, self.encoded, self.settings)
        self._plan = self.settings.plan(self.transport.readers, self._learner.length)
        self.optimisers = self._learner.optimisers

    def publish(self) -> None:
        self.transport.publish(self._learner.publication)

    def prepare(self, number: int) -> Callable[[], int]:
        learner = self._learner
        round_ = Round(number, learner.device_weights(), self._plan.cohorts(number))
        self.transport.wait_for(round_)

        def run() -> int:
            pooled = sum(PooledSum.collect(self.transport, round_), PooledSum.empty(learner.length))
            if pooled.devices:
                learner.step(pooled.mean, pooled.noise, done=number / self.rounds)
            return pooled.devices

        return run

    def privacy(self) -> dict[str, Any]:
        return self._plan.describe() | self.settings.describe_trending()

    def traffic(self) -> tuple[int, int]:
        """The weights, and then the protocol, whether or not this run skipped it."""
        protocol = max(map(round_bytes, self._plan.mechanisms.values()))
        return 4 * self._plan.length + protocol, self._learner.publication.epoch.size
