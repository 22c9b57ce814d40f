"""The attack on cohorts, by a server with as many dropouts and colluders as the plan tolerates."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fednews.client.ledger.in_memory import Ledger
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.privacy.randomness import Randomness
from fednews.simulations.auditing.canary import CANARY_CLIPS, LENGTH, Floats, Release
from fednews.simulations.config import Config


def attacks(config: Config) -> dict[str, list[Release]]:
    """Return the sums that the canary's ledger lets it join, under the one attack's name."""
    releases = [
        Release(mechanism.honest, partial(_observe, mechanism, number, config.seed))
        for number, mechanism in enumerate(_turns(config))
    ]
    return {"the server knows every other reader's data": releases}


def _turns(config: Config) -> Iterator[Mechanism]:
    """Offer the canary its cap of rounds, then more windows or rounds than its ledger allows."""
    cap = config.cap
    training = config.plan(math.ceil(config.min_cohort * config.rounds / cap), LENGTH)
    other = replace(config.trending_plan(), length=LENGTH) if config.trending_share else training
    ledger = Ledger(config.budget, 1)
    for plan, offers in [(training, cap), (other, cap + 2 * other.max_participations)]:
        mechanism = plan.calibrate(config.min_cohort)
        for _ in range(offers):
            if len(ledger.charge(np.zeros(1, np.int64), mechanism)):
                yield mechanism


def _observe(
    mechanism: Mechanism, number: int, seed: int | None, present: bool, trials: int
) -> Floats:
    """Return the evidence of three tests in one round's sum, less the colluders' uploads."""
    direction = np.full(LENGTH, (-1) ** number / math.sqrt(LENGTH))
    nothing = np.zeros((trials, LENGTH))
    canary = nothing + CANARY_CLIPS * mechanism.clip * direction if present else nothing
    total = np.zeros((trials, LENGTH), np.int64)
    for device in range(mechanism.honest):
        randomness = Randomness.for_simulation(seed, "audit", number, present, device)
        total += mechanism.privatise(nothing if device else canary, randomness)
    likelihood = total @ direction * mechanism.sensitivity / mechanism.guaranteed_variance
    # The sign alternates, so noise that a device repeats cancels over the first two rounds. And
    # devices that all draw the same noise leave a multiple of their number.
    of_first_two = likelihood if number < 2 else np.zeros(trials)
    return np.stack([likelihood, of_first_two, (total % mechanism.honest).any(1)])
