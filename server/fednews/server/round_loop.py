"""The round loop. It asks cohorts for noisy sums, and does not know who answers."""

import math
import time
from collections.abc import Sequence

import numpy as np

from fednews.server.checkpoint import Checkpoint
from fednews.server.learner import Learner
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.plan import Plan
from fednews.shared.progress import Progress
from fednews.shared.rounds import NoisySum, Round, Transport


def train(
    learner: Learner, plan: Plan, transport: Transport, checkpoint: Checkpoint, progress: Progress
) -> None:
    """Run the rounds not yet charged. One that is abandoned or cut short is never repeated."""
    tally = checkpoint.tally
    if checkpoint.tensors:
        learner.load_state(checkpoint.tensors)
    transport.publish(learner.publication)
    label = f"Resuming after round {tally.charged}" if tally.charged else "Training"
    for number in progress(range(tally.charged, plan.rounds), label):
        start = time.perf_counter()
        round_ = Round(number, learner.device_weights(), plan.cohorts(number))
        transport.wait_for(round_)
        tally.charged += 1
        checkpoint.save(learner.state())
        try:
            sums = transport.collect(round_)
        except RefusalError as refusal:
            if not tally.completed:
                raise InputError(str(refusal)) from refusal
            tally.refusal = str(refusal)  # what was paid for so far is kept
            return
        if devices := _step(learner, round_, sums, done=number / plan.rounds):
            tally.completed += 1
            tally.updates += devices
        tally.seconds += time.perf_counter() - start
        checkpoint.save(learner.state())


def _step(learner: Learner, round_: Round, sums: Sequence[NoisySum | None], done: float) -> int:
    """Step on the cohorts that were not abandoned, and return how many devices they had."""
    total, variance, devices = np.zeros(learner.length), 0.0, 0
    for cohort, answer in zip(round_.cohorts, sums, strict=True):
        mechanism = cohort.mechanism
        if answer is not None and answer.devices >= mechanism.min_survivors:
            total += answer.total / mechanism.scale
            variance += answer.devices * mechanism.share_variance / mechanism.scale**2
            devices += answer.devices
    if devices:  # every device counts once, whatever it clicked
        learner.step(total / devices, math.sqrt(variance) / devices, done)
    return devices
