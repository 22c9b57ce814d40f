"""Attacks on our own mechanism, which show an ε that it cannot be below.

A canary joins all that its ledger allows, with no data or with a huge vector. The attacker knows
every other reader's data, and all the noise that the guarantee does not count on. What tells the
two worlds apart bounds ε from below (Jagielski, Ullman and Oprea, 2020).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import require_small_delta
from fednews.shared.progress import Progress, silent
from fednews.simulations.auditing import cohorts, uploads
from fednews.simulations.auditing.canary import LENGTH, Floats, Release
from fednews.simulations.config import Config
from fednews.simulations.results import AuditResult

CONFIDENCE = 0.95
TRIALS = 100_000
MAX_TRIALS = 5_000_000
MAX_DRAWS = 10**11


class _Finding(NamedTuple):
    """What one attack shows."""

    bound: float
    true: int  # trials in which it found the canary
    false: int  # and in which it raised a false alarm
    releases: list[Release]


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
    attacks = uploads.attacks(config) if config.uses_helper else cohorts.attacks(config)
    noises = sum(release.noises for releases in attacks.values() for release in releases)
    if 2.5 * trials * noises * LENGTH > MAX_DRAWS:
        raise InputError("this audit would take hours: lower trials, rounds or min_cohort")

    confidence = 1 - (1 - CONFIDENCE) / len(attacks)  # so that it holds for the best of them
    findings = {
        name: _attack(releases, trials, config.delta, confidence, progress)
        for name, releases in attacks.items()
    }
    best = max(findings.values(), key=lambda finding: finding.bound)
    return {
        "epsilon": config.epsilon,
        "delta": config.delta,
        "aggregation": config.aggregation,
        "epsilon_lower_bound": best.bound,
        "by_attack": {name: finding.bound for name, finding in findings.items()},
        "confidence": CONFIDENCE,
        "violated": best.bound > config.epsilon,
        "trials": trials,
        "participations": len(best.releases),
        "cohort": None if config.uses_helper else config.min_cohort,
        "devices_with_hidden_noise": None if config.uses_helper else best.releases[0].noises,
        "true_positive_rate": best.true / trials,
        "false_positive_rate": best.false / trials,
    }


def _attack(
    releases: list[Release], trials: int, delta: float, confidence: float, progress: Progress
) -> _Finding:
    rehearsals = trials // 4
    evidence = np.zeros((1, 2, rehearsals + trials))  # by test, then without and with the canary
    for release in progress(releases, "Auditing"):
        worlds = [release.observe(present, rehearsals + trials) for present in (False, True)]
        evidence = evidence + np.stack(worlds, axis=1)
    test, threshold = _choose(evidence[..., :rehearsals], delta)
    false, true = (evidence[test, :, rehearsals:] > threshold).sum(1).tolist()
    bound = float(lower_bound(np.array(true), np.array(false), trials, delta, confidence))
    return _Finding(bound, true, false, releases)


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
