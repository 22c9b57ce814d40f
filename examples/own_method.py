"""A method of your own: fednews simulate --method examples/own_method.py:AdaptiveClipping ...

DP-FedAvg with adaptive clipping (Andrew et al., 2021). The clip follows a quantile of the readers'
gradient norms, which is estimated privately from one more value in each upload.
"""

import math

import numpy as np
from pydantic import Field

from fednews.simulations import methods
from fednews.simulations.methods import ClientSide, Query, Readers, ServerSide, Total


class ClippingOptions(methods.MethodOptions):
    """What the method adds to the options of a run."""

    quantile: float = Field(0.5, gt=0, lt=1, description="The share of gradients left unclipped.")
    clip_rate: float = Field(0.2, gt=0, le=10, description="How fast the clip moves.")
    count_share: float = Field(0.1, gt=0, lt=1, description="The count's share of the budget.")


class AdaptiveClipping(methods.Method):
    """Each reader sends a clipped gradient, and +½ if it was within the clip or else -½."""

    name = "adaptive-clipping"
    trust = methods.Trust(trusts="The server", server_sees="Each reader's clipped gradient")
    options = ClippingOptions
    reads = ("epsilon", "delta", "clip", "rounds", "sample_rate")
    preset = {"rounds": 20, "sample_rate": 0.2}
    preset_by_model = {"timely": {"learning_rate": 0.4}}

    def start(self, server: ServerSide) -> None:
        """Begin from the option `clip`. The state is kept if the run is cut short."""
        server.share_model()
        server.state["clip"] = self.config.clip

    def client_step(
        self, clients: ClientSide, query: Query, readers: Readers, draws: np.random.Generator
    ) -> Total:
        """Return the sum of the readers' clipped gradients, and then that of their votes."""
        clip = query.values["clip"]
        total = np.zeros(query.length)
        for gradients in clients.gradients(query.weights, readers):
            gradients = np.nan_to_num(gradients, posinf=0, neginf=0).astype(np.float64)
            norms = np.linalg.norm(gradients, axis=1)
            total[:-1] += (clip / np.maximum(norms, clip)) @ gradients
            total[-1] += np.where(norms <= clip, 0.5, -0.5)[norms > 0].sum()  # no data, no vote
        return total

    def server_step(self, server: ServerSide, number: int) -> int:
        """Step on the noisy mean gradient, and move the clip by the noisy votes."""
        own = self.own(ClippingOptions)
        clip = server.state["clip"]
        mechanism = methods.SampledGaussian.calibrate(self.config)
        secret = server.secret(number)
        query = Query(number, "update", server.length + 1, server.weights(), values={"clip": clip})
        total = server.plain_sum(query, mechanism.sample(secret, server.readers)).total

        # In these units one reader adds a vector of norm at most 1, so the gradient and the vote
        # together are one Gaussian mechanism (the paper's Theorem 1).
        units = np.full(query.length, clip / math.sqrt(1 - own.count_share))
        units[-1] = 0.5 / math.sqrt(own.count_share)
        noise = mechanism.noise_multiplier * units * methods.standard_normal(secret, query.length)
        expected = self.config.sample_rate * server.readers  # the true number is secret
        mean = (total + noise) / expected

        server.step(mean[:-1], scale=1 - number / self.config.rounds)
        unclipped = np.clip(mean[-1] + 0.5, 0, 1)
        server.state["clip"] = clip * math.exp(-own.clip_rate * (unclipped - own.quantile))
        return max(1, round(expected))

    def privacy(self, server: ServerSide) -> methods.PrivacyStatement:
        """Every round is one sampled Gaussian mechanism, whatever its clip."""
        return methods.SampledGaussian.calibrate(self.config).statement()

    def traffic(self, server: ServerSide) -> methods.Traffic:
        """The weights and the clip come down, and the gradient and the vote go up."""
        return methods.Traffic(bytes_per_round=8 * (server.length + 1))
