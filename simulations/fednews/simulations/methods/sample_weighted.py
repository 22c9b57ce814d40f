"""The round that FedAvg and FedRec share: a mean of clients' vectors, weighted by their samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fednews.shared.protocol.rounds import Query
from fednews.simulations.methods.method import Method, Readers, Total, Traffic

if TYPE_CHECKING:
    from fednews.simulations.methods import ServerSide


class SampleWeighted(Method):
    """Each sampled client sends a vector times its number of samples, and then that number."""

    def server_step(self, server: ServerSide, number: int) -> int:
        """Step on the mean over all the round's samples."""
        query = Query(number, "update", server.length + 1, server.weights())
        answer = server.plain_sum(query, self._readers(server, number))
        samples = answer.total[-1]
        if not samples:
            return 0
        server.step(self.gradient(server, answer.total[:-1] / samples))
        return answer.devices

    def gradient(self, server: ServerSide, mean: Total) -> Total:
        """Return what the server descends, given the mean of its clients' vectors."""
        return mean

    def traffic(self, server: ServerSide) -> Traffic:
        """A client gets all the weights, and sends as many values and one count."""
        return Traffic(bytes_per_round=8 * server.length + 4)

    def advice(self) -> str:
        """A round is abandoned only if its readers have no samples."""
        return "No reader who was asked had anything to train on: raise sample_rate or rounds"

    def _readers(self, server: ServerSide, number: int) -> Readers:
        return server.sample(number, max(1, round(self.config.sample_rate * server.readers)))
