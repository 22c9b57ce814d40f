"""DP-FTRL (Kairouz et al., 2021), with the banded square root of Kalinin and Lampert (2024).

A trusted server adds noise that is correlated between rounds, so that later noise cancels much of
the earlier. The noisy sums are C⁻¹(C x + z), where x has each round's sum of clipped gradients, z
is Gaussian, and C is the square root of the matrix of running totals, cut to a few bands.

Guarantee: the weights of every round are (ε, δ)-private for each reader, against anyone who does
not see the uploads. Unlike under `central-dp`, who was asked need not be secret or random.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import InputError
from fednews.shared.protocol.rounds import Query
from fednews.simulations.methods.method import (
    NOISE_OPTIONS,
    Method,
    PrivacyStatement,
    Readers,
    SamplingOptions,
    Total,
    Trust,
)
from fednews.simulations.methods.sampled_gaussian import (
    TRUSTED_SERVER,
    account,
    spent,
    standard_normal,
)

if TYPE_CHECKING:
    from fednews.simulations.methods import ClientSide, ServerSide

# The server keeps a copy of the noise for each band, and further ones gain little.
MAX_BANDS = 16


@dataclass(frozen=True)
class BandedRoot:
    """The matrix C, for readers who each join every `groups`-th round."""

    groups: int

    @cached_property
    def bands(self) -> NDArray[np.float64]:
        """The start of C's first column, the series of 1 / √(1 − x). The others are its shifts."""
        steps = np.arange(1, min(self.groups, MAX_BANDS))
        return np.cumprod([1.0, *(1 - 0.5 / steps)])

    def sensitivity(self, rounds: int) -> float:
        """Return the most that one reader moves the first rows of C x, in clips.

        A reader's rounds are as far apart as C has bands, so their columns share no row.
        """
        columns = (self.bands[: rounds - first] for first in range(0, rounds, self.groups))
        return math.sqrt(sum(column @ column for column in columns))


class DPFTRL(Method):
    """Groups of readers take turns to send clipped gradients, and the server adds the noise."""

    name = "dp-ftrl"
    summary = (
        "DP-FTRL: a trusted server sees each update, and adds noise that partly cancels between "
        "rounds. Only the model is private."
    )
    trust = Trust(trusts="The server, wholly", server_sees="Each reader's update, without noise")
    options = SamplingOptions
    reads = (*NOISE_OPTIONS, "rounds")
    preset = {"rounds": 20, "sample_rate": 0.2}
    preset_by_model = {"timely": {"learning_rate": 0.4}}

    @cached_property
    def root(self) -> BandedRoot:
        """The matrix, for as many groups as make each about `sample_rate` of the readers."""
        return BandedRoot(groups=round(1 / self.config.sample_rate))

    @cached_property
    def noise_multiplier(self) -> float:
        """The standard deviation of z, in clips. The whole run is one Gaussian mechanism."""
        multiplier, _ = account(self.config.epsilon, self.config.delta, sample_rate=1.0, rounds=1)
        return multiplier * self.root.sensitivity(self.config.rounds)

    def check(self, readers: int) -> None:
        """Every group needs a reader."""
        if self.root.groups > readers:
            raise InputError(f"sample_rate gives more groups than the {readers:,} readers")

    def start(self, server: ServerSide) -> None:
        """Share the model, and begin to keep the last rounds' noise, the newest first."""
        server.share_model()
        server.state["noise"] = np.zeros((len(self.root.bands), server.length))
        server.state["rounds with noise"] = 0

    def client_step(
        self, clients: ClientSide, query: Query, readers: Readers, draws: np.random.Generator
    ) -> Total:
        """Each client sends its gradient, clipped."""
        return clients.clipped_sum(query.weights, readers, self.config.clip)

    def server_step(self, server: ServerSide, number: int) -> int:
        """Ask the group whose turn it is, add the round's noise, and step on the mean."""
        readers = server.group(number, self.root.groups)
        answer = server.plain_sum(Query(number, "update", server.length, server.weights()), readers)
        mean = (answer.total + self._noise(server, number)) / len(readers)
        server.step(mean, scale=1 - number / self.config.rounds)
        return len(readers)

    def _noise(self, server: ServerSide, number: int) -> Total:
        """Return the round's row of C⁻¹ z.

        A round that was cut short still gets its row, or a reader's rounds would move closer.
        """
        state = server.state
        deviation = self.noise_multiplier * self.config.clip
        for each in range(state["rounds with noise"], number + 1):
            earlier = state["noise"][:-1]
            fresh = deviation * standard_normal(server.secret(each), server.length)
            state["noise"] = np.vstack([fresh - self.root.bands[1:] @ earlier, earlier])
        state["rounds with noise"] = number + 1
        return np.asarray(state["noise"][0])

    def epsilon_after(self, server: ServerSide, rounds: int) -> float | None:
        """Return the ε of the Gaussian mechanism on the first rows of C x."""
        if not self.noise_multiplier:
            return None
        multiplier = self.noise_multiplier / self.root.sensitivity(rounds)
        return spent(multiplier, self.config.delta, 1.0, 1, most=self.config.epsilon)

    def privacy(self, server: ServerSide) -> PrivacyStatement:
        """Return that of all the rounds."""
        config = self.config
        if not self.noise_multiplier:
            return PrivacyStatement()
        return PrivacyStatement(
            epsilon=self.epsilon_after(server, config.rounds),
            delta=config.delta,
            noise_multiplier=self.noise_multiplier,
            max_participations=math.ceil(config.rounds / self.root.groups),
            revealed=TRUSTED_SERVER,
            details={"bands": len(self.root.bands)},
        )
