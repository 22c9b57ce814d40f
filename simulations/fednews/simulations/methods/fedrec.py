"""FedRec (Qi et al., 2020): each client clips every value of its gradient, and adds Laplace noise.

Guarantee: replacing a reader's data by none moves each of d values by at most the clip, so one
upload is (d × clip / scale)-private, and a reader's uploads add up. Sample counts have no noise.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fednews.shared.protocol.rounds import Query
from fednews.simulations.methods.method import (
    PrivacyStatement,
    Readers,
    SamplingOptions,
    Total,
    Trust,
)
from fednews.simulations.methods.sample_weighted import SampleWeighted

if TYPE_CHECKING:
    from fednews.simulations.methods import ClientSide, ServerSide

REVEALED = "Each reader's number of samples is sent without noise."


class FedRecOptions(SamplingOptions):
    """The options of `fedrec`."""

    coordinate_clip: float = Field(
        0.005, gt=0, description="The bound to which FedRec clips each coordinate of a gradient."
    )
    laplace_scale: float = Field(
        0.015,
        ge=0,
        lt=1e12,
        description="The scale of the Laplace noise that FedRec adds to each coordinate.",
    )


class FedRec(SampleWeighted):
    """Clients send noised gradients of the whole model, which are weighted by their samples."""

    name = "fedrec"
    summary = "FedRec: each device sends the whole model's gradient, with noise on each value."
    trust = Trust(
        trusts="Nobody, but its ε is too large to mean anything",
        server_sees="Each reader's noised gradient",
    )
    options = FedRecOptions
    preset = {"model": "fedrec", "rounds": 300, "sample_rate": 0.02}
    preset_by_model = {"fedrec": {"optimiser": "momentum", "momentum": 0.0, "learning_rate": 0.5}}

    def client_step(
        self, clients: ClientSide, query: Query, readers: Readers, draws: np.random.Generator
    ) -> Total:
        """Each client sends its noised gradient times its number of samples, and that number."""
        clip = self.config.coordinate_clip
        scale = np.float32(self.config.laplace_scale)
        samples = clients.samples(readers)
        total = np.zeros_like(query.weights)
        for places, gradients in clients.batched.gradients(query.weights, readers):
            clipped = gradients.nan_to_num_(0).clamp_(-clip, clip)
            total += (clipped.new_tensor(samples[places]) @ clipped).cpu().numpy()
        for reader, weight in zip(readers, samples.tolist(), strict=True):
            if weight and scale:
                total += weight * scale * _laplace(clients.draws_of(query, reader), len(total))
        return np.append(total, np.float32(samples.sum()))

    def privacy(self, server: ServerSide) -> PrivacyStatement:
        """Add up the ε of every coordinate, over the uploads of the reader who sent the most."""
        return self._statement(server, self.config.rounds)

    def epsilon_after(self, server: ServerSide, rounds: int) -> float | None:
        """Return the same sum, over the first rounds."""
        return self._statement(server, rounds).epsilon

    def _statement(self, server: ServerSide, rounds: int) -> PrivacyStatement:
        config = self.config
        if not config.laplace_scale or math.isinf(config.coordinate_clip):
            return PrivacyStatement(revealed=REVEALED)
        uploads = np.zeros(server.readers, np.int64)
        for number in range(rounds):
            uploads[self._readers(server, number)] += 1
        per_coordinate = config.coordinate_clip / config.laplace_scale
        per_upload = per_coordinate * server.length
        return PrivacyStatement(
            epsilon=per_upload * int(uploads.max()),
            delta=0.0,
            noise_multiplier=math.sqrt(2 / server.length) / per_coordinate,
            max_participations=int(uploads.max()),
            revealed=REVEALED,
            details={"epsilon_per_coordinate": per_coordinate, "epsilon_per_upload": per_upload},
        )


def _laplace(draws: np.random.Generator, count: int) -> NDArray[np.float32]:
    """Draw exponential values with random signs, over twice as fast as numpy's `laplace`."""
    signs = np.frombuffer(draws.bytes(count), np.int8)
    return np.asarray(np.copysign(draws.standard_exponential(count, np.float32), signs))
