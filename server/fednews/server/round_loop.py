"""The round loop. It asks cohorts for noisy sums, and does not know who answers."""

import math

import numpy as np

from fednews.server.learner import Learner
from fednews.shared.plan import Plan
from fednews.shared.progress import Progress, silent
from fednews.shared.rounds import Round, Transport


def train(learner: Learner, plan: Plan, transport: Transport, progress: Progress = silent) -> int:
    """Run the plan's rounds on devices that hold the publication. Return the client updates."""
    updates = 0
    for number in progress(range(plan.rounds), "Training"):
        round_ = Round(number, learner.device_weights(), plan.cohorts(number))
        total, variance, devices = np.zeros(plan.length), 0.0, 0
        for cohort, answer in zip(round_.cohorts, transport.collect(round_), strict=True):
            mechanism = cohort.mechanism
            if answer.devices >= mechanism.min_survivors:
                total += answer.total / mechanism.scale
                variance += answer.devices * mechanism.share_variance / mechanism.scale**2
                devices += answer.devices
        if devices:
            # Every device counts once, whatever it clicked.
            learner.step(total / devices, math.sqrt(variance) / devices, number / plan.rounds)
        updates += devices
    return updates
