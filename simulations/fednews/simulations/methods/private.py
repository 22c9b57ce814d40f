"""`private`: a short vector from each device, clipped, noised and summed in secret.

Guarantee: the run is (ε, δ)-private for each reader against the server. In cohorts, that holds if
no more of the reader's cohort drops out or colludes than the plan tolerates. By uploads, it holds
if either aggregator is honest.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from fednews.shared.aggregation.framing import round_bytes
from fednews.shared.privacy.plan import Plan
from fednews.shared.protocol.rounds import Query, Round
from fednews.shared.uploads.upload import upload_bytes
from fednews.simulations.methods.method import (
    SHARED_OPTIONS,
    Method,
    PrivacyStatement,
    Supports,
    Total,
    Traffic,
    Trust,
)
from fednews.simulations.schedule import training_plan

if TYPE_CHECKING:
    from fednews.simulations.methods import ServerSide


class Private(Method):
    """Devices send a gradient for the user model and the adapter, with a share of the noise.

    It needs no `client_step`: that gradient is the query that every device answers, real ones too.
    """

    name = "private"
    summary = (
        "Each device sends a short, clipped update, and the server sees only a noisy sum of many."
    )
    trust = Trust(
        trusts="In cohorts: a server that follows the protocol, and most of the reader's cohort. "
        "With a helper: either one of the two aggregators",
        server_sees="Each cohort's or task's noisy sum",
    )
    supports = Supports(
        device_budgets=True, masks=True, trending=True, personal_news=False, growing_rounds=True
    )
    reads = SHARED_OPTIONS

    def check(self, readers: int) -> None:
        """A plan refuses a roster that is too small for it, and noise that does not fit."""
        training_plan(self.config, readers, length=1)
        self.config.describe_trending()

    def start(self, server: ServerSide) -> None:
        """Publish the articles' vectors, and plan the rounds."""
        from fednews.server.training.learner import Learner

        self.learner = Learner(server.recommender, server.encoded, self.config)
        self.plan = training_plan(self.config, server.readers, self.learner.length)
        self.learner.optimisers = server.optimisers
        server.transport.publish(self.learner.publication)

    def wait_for_round(self, server: ServerSide, number: int) -> None:
        """Prepare the round's query, and wait for real nodes, whose absence would waste it."""
        weights = self.learner.device_weights()
        self.query = Query.for_gradient(number, weights, counters=self.plan.length - len(weights))
        if isinstance(self.plan, Plan):
            server.transport.wait_for(Round(self.query, self.plan.cohorts(number)))

    def server_step(self, server: ServerSide, number: int) -> int:
        """Ask the readers whose turn it is for a noisy sum of gradients, and step on its mean."""
        pooled = server.noisy_sum(self.query, self.plan)
        if pooled.devices:
            gradients = pooled.without_counters(self.config) if self.plan.counter_share else pooled
            gradient = self.refine(server, gradients.mean, gradients.noise)
            self.learner.step(gradient, gradients.noise, done=number / self.config.rounds)
        return pooled.devices

    def refine(self, server: ServerSide, mean: Total, noise: float) -> Total:
        """Return the gradient to step on. A subclass may do anything here at no cost in privacy.

        `noise` is the standard deviation of the noise on each value of the `mean` gradient.
        """
        return mean

    def privacy(self, server: ServerSide) -> PrivacyStatement:
        """Return the plan's guarantee, which covers training and trending together."""
        figures = self.plan.describe()
        return PrivacyStatement(
            epsilon=figures["epsilon"],
            delta=figures["delta"],
            noise_multiplier=figures["noise_multiplier"],
            max_participations=figures["max_participations"],
            details={**figures, **self.config.describe_trending()},
        )

    def epsilon_after(self, server: ServerSide, rounds: int) -> float | None:
        """Return the ε of training so far, for the reader who has joined the most rounds."""
        plan = self.plan
        if math.isinf(plan.epsilon):
            return None
        turns = plan.most_turns(rounds)
        if self.config.chooses_readers:
            turns = min(rounds, plan.max_participations)
        return plan.epsilon_of(turns)

    def traffic(self, server: ServerSide) -> Traffic:
        """Count the weights and the whole protocol, even if this run skipped masks or proofs."""
        if isinstance(self.plan, Plan):
            protocol = max(map(round_bytes, self.plan.mechanisms.values()))
        else:
            protocol = upload_bytes(self.plan.mechanism)
        return Traffic(
            bytes_per_round=4 * self.learner.length + protocol,
            bytes_once=self.learner.publication.epoch.size,
        )
