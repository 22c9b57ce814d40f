"""The round loop. It knows neither what a method asks of readers, nor who answers."""

import time

from fednews.server.training.checkpoint import NoCheckpoint
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.progress import Progress
from fednews.simulations.methods.method import Method


def train(method: Method, checkpoint: NoCheckpoint, progress: Progress) -> None:
    """Run the rounds not yet charged. One that is abandoned or cut short is never repeated."""
    tally = checkpoint.tally
    if checkpoint.tensors:
        method.load_state(checkpoint.tensors)
    method.publish()
    label = f"Resuming after round {tally.charged}" if tally.charged else "Training"
    for number in progress(range(tally.charged, method.rounds), label):
        start = time.perf_counter()
        run = method.prepare(number)
        tally.charged += 1
        checkpoint.save(method.state(), method.saves_every_round)
        try:
            devices = run()
        except RefusalError as refusal:
            if not tally.completed:
                raise InputError(str(refusal)) from refusal
            tally.refusal = str(refusal)  # what was paid for so far is kept
            return
        tally.completed += bool(devices)
        tally.updates += devices
        tally.seconds += time.perf_counter() - start
        checkpoint.save(method.state(), method.saves_every_round)
