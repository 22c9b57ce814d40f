"""The round loop. It knows neither what a method asks of readers, nor who answers."""

import time

from fednews.server.training.checkpoint import RunState
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.progress import Progress
from fednews.simulations.methods.method import Method
from fednews.simulations.training.server_side import ServerSide


def train(method: Method, server: ServerSide, checkpoint: RunState, progress: Progress) -> None:
    """Run the rounds not yet charged. One that is abandoned or cut short is never repeated."""
    tally = checkpoint.tally
    method.start(server)
    kept_state = set(server.state)
    if checkpoint.tensors:
        server.restore(checkpoint.tensors)
    label = f"Resuming after round {tally.charged}" if tally.charged else "Training"
    for number in progress(range(tally.charged, server.config.rounds), label):
        start = time.perf_counter()
        method.wait_for_round(server, number)
        tally.charged += 1
        checkpoint.save(server.tensors(), method.saves_every_round)
        try:
            devices = method.server_step(server, number)
        except RefusalError as refusal:
            if not tally.completed:
                raise InputError(str(refusal)) from refusal
            tally.refusal = str(refusal)  # what was paid for so far is kept
            return
        if devices is None:
            raise InputError(f"the server_step of {method.name} must return its number of readers")
        if set(server.state) != kept_state:  # a resumed run would not have the new entry
            raise InputError(f"{method.name} must set each entry of server.state in its `start`")
        if devices:
            tally.completed += 1
        tally.updates += int(devices)
        tally.seconds += time.perf_counter() - start
        checkpoint.save(server.tensors(), method.saves_every_round)
