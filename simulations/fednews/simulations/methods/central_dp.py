"""DP-FedAvg (McMahan et al., 2018): clients clip, and a trusted server samples and adds noise.

Guarantee: the weights of every round are (ε, δ)-private for each reader, against anyone who sees
neither the uploads nor who was sampled. The server sees both.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from fednews.server.models.architecture import trainable
from fednews.server.training.optimisers import set_gradients
from fednews.shared.errors import InputError
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import Task
from fednews.simulations.methods.method import NO_PRIVACY, Method, flatten

# The tight accountant's grid grows with ε, to minutes and gigabytes. Rényi's bound is a little
# looser, and takes the same time for any ε.
MAX_PRV_EPSILON = 16


@cache  # it takes seconds, and a report asks once for each seed
def account(epsilon: float, delta: float, sample_rate: float, rounds: int) -> tuple[float, float]:
    """Return the noise multiplier and its ε, both from Opacus."""
    if math.isinf(epsilon):
        return 0.0, math.inf
    from opacus.accountants import create_accountant
    from opacus.accountants.utils import get_noise_multiplier

    kind = "prv" if epsilon <= MAX_PRV_EPSILON else "rdp"
    error = {"eps_error": min(0.01, epsilon / 50)} if kind == "prv" else {}
    accountant = create_accountant(kind)
    try:
        with warnings.catch_warnings(action="ignore"):  # of orders tried during the search
            multiplier = get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=sample_rate,
                steps=rounds,
                accountant=kind,
                epsilon_tolerance=epsilon / 200,
                **error,
            )
            accountant.history = [(multiplier, sample_rate, rounds)]
            return multiplier, float(accountant.get_epsilon(delta, **error))
    except (ValueError, RuntimeError) as problem:
        raise InputError(f"Opacus cannot account for this plan: {problem}") from problem


class CentralDP(Method):
    @property
    def accounted(self) -> tuple[float, float]:
        settings = self.settings
        return account(settings.epsilon, settings.delta, settings.sample_rate, self.rounds)

    def prepare(self, number: int) -> Callable[[], int]:
        settings, weights = self.settings, trainable(self.recommender)
        readers, deviation = self.transport.readers, self.accounted[0] * settings.clip
        secret = Randomness.for_simulation(settings.seed, "central-dp", number)
        members = np.flatnonzero(secret.uniform(readers) < settings.sample_rate)

        def run() -> int:
            answer = self.transport.gather(Task(number, "update", members, flatten(weights)))
            noise = torch.special.ndtri(torch.from_numpy(secret.uniform(len(answer.total))))
            # Over the expected number of readers: the true one would tell who was sampled.
            total = torch.from_numpy(answer.total) + deviation * noise
            set_gradients(weights, total / (settings.sample_rate * readers))
            self.optimisers.step(1 - number / self.rounds)
            # The count is published, so it is the expected one too.
            return max(1, round(settings.sample_rate * readers))

        return run

    def privacy(self) -> dict[str, Any]:
        multiplier, epsilon = self.accounted
        if not multiplier:
            return {**NO_PRIVACY}
        return {
            "epsilon": epsilon,
            "delta": self.settings.delta,
            "noise_multiplier": multiplier,
            "max_participations": self.rounds,
            "sample_rate": self.settings.sample_rate,
            "revealed": "The server is trusted: it sees each reader's update without noise.",
        }

    def traffic(self) -> tuple[int, int]:
        return 8 * sum(weight.numel() for weight in trainable(self.recommender)), 0
