"""The round loop. It asks cohorts for noisy sums, and does not know who answers."""

import time

from fednews.server.checkpoint import Checkpoint
from fednews.server.learner import Learner
from fednews.server.pooled_sum import PooledSum
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.plan import Plan
from fednews.shared.progress import Progress
from fednews.shared.rounds import Round, Transport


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
        pooled = PooledSum.empty(learner.length)
        for cohort, answer in zip(round_.cohorts, sums, strict=True):
            pooled += PooledSum.of(cohort.mechanism, answer)
        if pooled.devices:
            learner.step(pooled.mean, pooled.noise, done=number / plan.rounds)
            tally.completed += 1
            tally.updates += pooled.devices
        tally.seconds += time.perf_counter() - start
        checkpoint.save(learner.state())
