"""DP-FedAvg (McMahan et al., 2018): clients clip, and a trusted server samples and adds noise.

Guarantee: the weights of every round are (ε, δ)-private for each reader, against anyone who sees
neither the uploads nor who was sampled. The server sees both.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from fednews.shared.privacy.clipping import clip_factors
from fednews.shared.protocol.rounds import Query
from fednews.simulations.methods.method import (
    NOISE_OPTIONS,
    LocalStepOptions,
    Method,
    PrivacyStatement,
    Readers,
    Total,
    Trust,
)
from fednews.simulations.methods.sampled_gaussian import SampledGaussian, standard_normal

if TYPE_CHECKING:
    from fednews.simulations.config import Config
    from fednews.simulations.methods import ClientSide, ServerSide


class CentralDPOptions(LocalStepOptions):
    """The options of `central-dp`."""

    local_steps: int = Field(
        1, ge=1, le=1000, description="The steps that a client of central-dp takes in a round."
    )


class CentralDP(Method):
    """Clients send clipped updates of the whole model, and the server adds noise to their sum."""

    name = "central-dp"
    summary = (
        "DP-FedAvg: a trusted server sees each update, and adds noise to their sum. Only the "
        "model is private."
    )
    trust = Trust(trusts="The server, wholly", server_sees="Each reader's update, without noise")
    options = CentralDPOptions
    reads = (*NOISE_OPTIONS, "rounds")
    preset = {"rounds": 20, "sample_rate": 0.2}
    preset_by_model = {"timely": {"learning_rate": 0.4}}

    @classmethod
    def unread(cls, config: Config) -> dict[str, str]:
        """With one local step, its size does not matter."""
        reasons = {
            "cohorts_by": f"{cls.name} always has its readers drawn at random, as its ε needs"
        }
        if config.local_steps == 1:
            reasons["local_learning_rate"] = "local_steps is 1"
        return reasons

    def client_step(
        self, clients: ClientSide, query: Query, readers: Readers, draws: np.random.Generator
    ) -> Total:
        """Each client sends the mean of the gradients along its local steps, clipped."""
        config = self.config
        if config.local_steps == 1:
            return clients.clipped_sum(query.weights, readers, config.clip)
        total = np.zeros(query.length)
        rate = config.local_learning_rate
        for _, moved in clients.local_updates(query, readers, config.local_steps, rate):
            updates = moved.astype(np.float64) / (-rate * config.local_steps)
            factors = clip_factors(np.linalg.norm(updates, axis=1), config.clip)
            is_finite = factors > 0
            total += factors[is_finite] @ updates[is_finite]
        return total

    def server_step(self, server: ServerSide, number: int) -> int:
        """Sample readers in secret, add noise to their sum, and step on its mean."""
        config = self.config
        mechanism = SampledGaussian.calibrate(config)
        secret = server.secret(number)
        readers = mechanism.sample(secret, server.readers)
        answer = server.plain_sum(Query(number, "update", server.length, server.weights()), readers)
        noise = mechanism.noise_multiplier * config.clip * standard_normal(secret, server.length)
        # The true number of readers would tell who was sampled, so only the expected one is used.
        expected = config.sample_rate * server.readers
        server.step((answer.total + noise) / expected, scale=1 - number / config.rounds)
        return max(1, round(expected))

    def privacy(self, server: ServerSide) -> PrivacyStatement:
        """Return the ε of the sampled Gaussian mechanism, from Opacus's accountant."""
        return SampledGaussian.calibrate(self.config).statement()

    def epsilon_after(self, server: ServerSide, rounds: int) -> float | None:
        """Return that of the first rounds."""
        return SampledGaussian.calibrate(self.config).epsilon_after(rounds)
