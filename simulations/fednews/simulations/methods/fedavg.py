"""FedAvg (McMahan et al., 2017), FedProx (Li et al., 2020) and FedAdam (Reddi et al., 2021).

None of them clips or adds noise, so none has a guarantee.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from fednews.server.config.presets import EVERY_MODEL
from fednews.shared.protocol.rounds import Query
from fednews.simulations.methods.method import (
    LocalStepOptions,
    PrivacyStatement,
    Readers,
    Supports,
    Total,
    Trust,
)
from fednews.simulations.methods.sample_weighted import SampleWeighted

if TYPE_CHECKING:
    from fednews.simulations.config import Config
    from fednews.simulations.methods import ClientSide, ServerSide

# With these, the server's next model is the mean of its clients'.
_AVERAGING = {"optimiser": "momentum", "momentum": 0.0, "learning_rate": 1.0}


class FedAvgOptions(LocalStepOptions):
    """The options of `fedavg`, `fedprox` and `fedadam`."""

    local_epochs: int = Field(
        1, ge=1, le=1000, description="The passes that a client makes over its own impressions."
    )
    local_batch_size: int | None = Field(
        None, ge=1, description="The impressions in one of a client's steps. If unset, all of them."
    )
    proximal: float = Field(
        0.0,
        ge=0,
        lt=1e12,
        description="FedProx's μ, which pulls a client's weights back towards the server's.",
    )


class FedAvg(SampleWeighted):
    """Clients train the whole model, and the server averages them by their numbers of samples."""

    name = "fedavg"
    summary = "FedAvg: devices train on their own clicks, and the server averages their models."
    trust = Trust(
        trusts="The server, and whoever gets the model", server_sees="Each reader's model"
    )
    options = FedAvgOptions
    preset = {"rounds": 20, "local_epochs": 2}
    preset_by_model = {EVERY_MODEL: _AVERAGING, "timely": {"local_learning_rate": 0.03}}
    saves_every_round = False
    averages_models = True

    def client_step(
        self, clients: ClientSide, query: Query, readers: Readers, draws: np.random.Generator
    ) -> Total:
        """Each client sends how far its weights moved times its samples, and that number."""
        config = self.config
        total = np.zeros(query.length)
        for some, moved in clients.local_updates(
            query,
            readers,
            epochs=config.local_epochs,
            learning_rate=config.local_learning_rate,
            batch_size=config.local_batch_size,
            proximal=config.proximal,
        ):
            samples = clients.samples(some).astype(np.float32)
            total[:-1] += samples @ moved
            total[-1] += samples.sum()
        return total

    def gradient(self, server: ServerSide, mean: Total) -> Total:
        """Return the opposite of the clients' mean update, so that descending follows them."""
        return -mean

    def privacy(self, server: ServerSide) -> PrivacyStatement:
        """There is no ε, so say what the server learnt."""
        return PrivacyStatement(revealed="The server sees each reader's update, exactly.")


class FedProx(FedAvg):
    """FedAvg with a proximal term, which lets it use the unfinished work of stragglers."""

    name = "fedprox"
    summary = "FedProx: as FedAvg, but devices stay near the server's model, and slow ones count."
    supports = Supports(partial_work=True)
    preset = {**FedAvg.preset, "proximal": 0.1}


class FedAdam(FedAvg):
    """FedAvg whose server takes Adam's step, as in Algorithm 2 of its paper."""

    name = "fedadam"
    summary = "FedAdam: as FedAvg, but the server adapts its step to each weight."
    preset_by_model = {
        **FedAvg.preset_by_model,
        EVERY_MODEL: _AVERAGING | {"learning_rate": 0.003},
    }
    BETA_1 = 0.9
    BETA_2 = 0.99
    TAU = 1e-3  # the smaller it is, the more the step adapts

    @classmethod
    def unread(cls, config: Config) -> dict[str, str]:
        """It is its own optimiser."""
        return dict.fromkeys(["optimiser", "momentum", "strategy"], f"{cls.name} takes Adam's step")

    def start(self, server: ServerSide) -> None:
        """Share the model, and begin the two moving averages."""
        server.share_model()
        server.state["mean"] = np.zeros(server.length)
        server.state["mean square"] = np.zeros(server.length)

    def gradient(self, server: ServerSide, mean: Total) -> Total:
        """Return minus the updates' moving average, over the root of that of their squares."""
        state = server.state
        state["mean"] = self.BETA_1 * state["mean"] + (1 - self.BETA_1) * mean
        state["mean square"] = self.BETA_2 * state["mean square"] + (1 - self.BETA_2) * mean**2
        return np.asarray(-state["mean"] / (np.sqrt(state["mean square"]) + self.TAU))
