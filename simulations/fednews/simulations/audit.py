"""An attack on our own mechanism, which shows an ε that it cannot be below.

A canary joins all the rounds that its ledger allows, with no data or with a huge vector. The server
has as many dropouts and colluders as the plan tolerates, and knows every other reader's data. What
tells the two worlds apart bounds ε from below (Jagielski, Ullman and Oprea, 2020).
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from fednews.client.ledger.in_memory import Ledger
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import require_small_delta
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.progress import Progress, silent
from fednews.simulations.config import Config
from fednews.simulations.results import AuditResult

CONFIDENCE = 0.95
TRIALS = 100_000
MAX_TRIALS = 5_000_000
MAX_DRAWS = 10**11
# Values in which the canary has nothing would only add noise that the server ignores.
LENGTH = 2
CANARY_CLIPS = 100
Floats = NDArray[np.float64]


def audit(
    config: Config | None = None, trials: int = TRIALS, progress: Progress = silent
) -> AuditResult:
    """Return the claimed ε, and a lower bound from `trials` runs of each world."""
    config = config or Config()
    if not config.method_class.supports.device_budgets or math.isinf(config.epsilon):
        raise InputError("an audit needs the method private or local, and a finite epsilon")
    require_small_delta(config.delta)
    if not 100 <= trials <= MAX_TRIALS:
        raise InputError(f"trials must be from 100 to {MAX_TRIALS:,}, not {trials:,}")
    turns = list(_turns(config))
    rehearsals = trials // 4
    if 2 * (trials + rehearsals) * sum(each.honest for each in turns) * LENGTH > MAX_DRAWS:
        raise InputError("this audit would take hours: lower trials, rounds or min_cohort")

    evidence = np.zeros((3, 2, rehearsals + trials))  # by test, then without and with the canary
    for number, mechanism in enumerate(progress(turns, "Auditing")):
        for present in (False, True):
            evidence[:, int(present)] += _observe(
                mechanism, number, present, trials=evidence.shape[-1], seed=config.seed
            )
    test, threshold = _choose(evidence[..., :rehearsals], config.delta)
    false, true = (evidence[test, :, rehearsals:] > threshold).sum(1).tolist()
    bound = float(lower_bound(np.array(true), np.array(false), trials, config.delta))
    return {
        "epsilon": config.epsilon,
        "delta": config.delta,
        "epsilon_lower_bound": bound,
        "confidence": CONFIDENCE,
        "violated": bound > config.epsilon,
        "trials": trials,
        "participations": len(turns),
        "cohort": turns[0].cohort,
        "devices_with_hidden_noise": turns[0].honest,
        "true_positive_rate": true / trials,
        "false_positive_rate": false / trials,
    }


def lower_bound(
    true: NDArray[np.int64],
    false: NDArray[np.int64],
    trials: int,
    delta: float,
    confidence: float = CONFIDENCE,
) -> Floats:
    """Return the least ε that a test with these counts of true and false positives allows.

    Any test has true rate ≤ e^ε × false rate + δ. Both rates get Clopper-Pearson's limits.
    """
    risk = (1 - confidence) / 2
    least_true = np.where(true > 0, betaincinv(true, trials - true + 1, risk), 0)
    most_false = np.where(false < trials, betaincinv(false + 1, trials - false, 1 - risk), 1)
    bounds: Floats = np.log(np.maximum((least_true - delta) / most_false, 1))
    return bounds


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
    mechanism: Mechanism, number: int, present: bool, trials: int, seed: int | None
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


def _choose(evidence: Floats, delta: float) -> tuple[int, float]:
    """Pick a test and its threshold, on trials that are then thrown away."""
    trials = evidence.shape[-1]
    options = []
    for test, worlds in enumerate(np.sort(evidence)):
        thresholds = worlds[0, -np.geomspace(1, trials, 100).astype(int)]
        false, true = (trials - world.searchsorted(thresholds, "right") for world in worlds)
        # A stricter confidence keeps a lucky handful of trials from winning.
        bounds = lower_bound(true, false, trials, delta, confidence=0.99)
        options.append((bounds.max(), test, float(thresholds[bounds.argmax()])))
    _, test, threshold = max(options)
    return test, threshold
