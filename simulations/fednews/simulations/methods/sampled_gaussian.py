"""The Poisson-sampled Gaussian mechanism, for methods in which a trusted server adds the noise."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import InputError
from fednews.shared.privacy.randomness import Randomness
from fednews.simulations.methods.method import PrivacyStatement, Readers

if TYPE_CHECKING:
    from fednews.simulations.config import Config

# The tight accountant's grid grows with ε, to minutes and gigabytes. Rényi's bound is a little
# looser, and takes the same time for any ε.
MAX_PRV_EPSILON = 16
TRUSTED_SERVER = "The server is trusted: it sees each reader's update without noise."


@dataclass(frozen=True)
class SampledGaussian:
    """The sampling and the noise that give a run its (ε, δ).

    Guarantee: if each round draws its readers by `sample`, and releases only a sum with Gaussian
    noise of `noise_multiplier` times its L2 sensitivity, all rounds together are (ε, δ)-private
    against anyone who does not know who was drawn.
    """

    noise_multiplier: float
    epsilon: float
    delta: float
    sample_rate: float
    rounds: int

    @classmethod
    def calibrate(cls, config: Config) -> Self:
        """Return the least noise for the options epsilon, delta, sample_rate and rounds."""
        multiplier, epsilon = account(
            config.epsilon, config.delta, config.sample_rate, config.rounds
        )
        return cls(multiplier, epsilon, config.delta, config.sample_rate, config.rounds)

    def sample(self, secret: Randomness, readers: int) -> Readers:
        """Draw each reader of a roster with the chance `sample_rate`."""
        return np.flatnonzero(secret.uniform(readers) < self.sample_rate)

    def epsilon_after(self, rounds: int) -> float | None:
        """Return the ε of the first rounds, for a method's `epsilon_after`."""
        if not self.noise_multiplier:
            return None
        if rounds == self.rounds:
            return self.epsilon
        return spent(self.noise_multiplier, self.delta, self.sample_rate, rounds, self.epsilon)

    def statement(self) -> PrivacyStatement:
        """Return the guarantee, for a method's `privacy`."""
        if not self.noise_multiplier:
            return PrivacyStatement()
        return PrivacyStatement(
            epsilon=self.epsilon,
            delta=self.delta,
            noise_multiplier=self.noise_multiplier,
            max_participations=self.rounds,
            revealed=TRUSTED_SERVER,
            details={"sample_rate": self.sample_rate},
        )


def standard_normal(secret: Randomness, count: int) -> NDArray[np.float64]:
    """Return Gaussian noise of standard deviation 1, from a cryptographic stream."""
    from scipy.special import ndtri

    return np.asarray(ndtri(secret.uniform(count)))


@cache  # it takes seconds, and a report asks once for each seed
def account(epsilon: float, delta: float, sample_rate: float, rounds: int) -> tuple[float, float]:
    """Return the noise multiplier and its ε, both from Opacus."""
    if math.isinf(epsilon):
        return 0.0, math.inf
    from opacus.accountants.utils import get_noise_multiplier

    kind, error = _accountant_for(epsilon)
    with _opacus():
        multiplier = get_noise_multiplier(
            target_epsilon=epsilon,
            target_delta=delta,
            sample_rate=sample_rate,
            steps=rounds,
            accountant=kind,
            epsilon_tolerance=epsilon / 200,
            **error,
        )
    return multiplier, spent(multiplier, delta, sample_rate, rounds, epsilon)


@cache
def spent(multiplier: float, delta: float, sample_rate: float, rounds: int, most: float) -> float:
    """Return the ε of so many rounds, by the accountant that suits an ε of up to `most`."""
    from opacus.accountants import create_accountant

    kind, error = _accountant_for(most)
    accountant = create_accountant(kind)
    accountant.history = [(multiplier, sample_rate, rounds)]
    with _opacus():
        return float(accountant.get_epsilon(delta, **error))


def _accountant_for(epsilon: float) -> tuple[str, dict[str, float]]:
    """Return the name of Opacus's accountant for this ε, and its option for the error allowed."""
    if epsilon > MAX_PRV_EPSILON:
        return "rdp", {}
    return "prv", {"eps_error": min(0.01, epsilon / 50)}


@contextmanager
def _opacus() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of orders tried during the search
            yield
    except (ValueError, RuntimeError) as problem:
        raise InputError(f"Opacus cannot account for this plan: {problem}") from problem
