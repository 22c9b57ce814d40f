"""The round loop. It knows neither what a method asks of readers, nor who answers."""

import time

from fednews.server.training.checkpoint import RunState, Tally
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.progress import Progress
from fednews.simulations.methods.method import Method
from fednews.simulations.training.history import History
from fednews.simulations.training.server_side import ServerSide


def train(
    method: Method,
    server: ServerSide,
    checkpoint: RunState,
    progress: Progress,
    history: History | None = None,
) -> None:
    """Run the rounds not yet charged. One that is abandoned or cut short is never repeated."""
    tally = checkpoint.tally
    rounds = server.config.rounds
    method.start(server)
    kept_state = set(server.state)
    if checkpoint.tensors:
        server.restore(checkpoint.tensors)
    if history and not tally.charged:
        history.add(0, rounds, epsilon=0.0, sent=0)
    elif history and history.is_due(tally.charged, rounds):  # it may have stopped while scoring
        _record(history, method, server, tally)
    label = f"Resuming after round {tally.charged}" if tally.charged else "Training"
    for number in progress(range(tally.charged, rounds), label):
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
            break
        _check_step(method, server, devices, kept_state)
        if server.config.cohorts_by != "chance" and not server.attendance.has_chosen:
            checkpoint.discard()
            raise InputError(
                "cohorts_by is set, but would change nothing: a round takes every reader, or draws "
                "them in secret. Lower the method's max_participations or sample_rate"
            )
        if devices:
            tally.completed += 1
        tally.updates += int(devices)
        tally.seconds += time.perf_counter() - start
        checkpoint.save(server.tensors(), method.saves_every_round)
        if history and history.is_due(tally.charged, rounds):
            _record(history, method, server, tally)
    if history:  # the last row, if the run was stopped early or cut short in its last round
        _record(history, method, server, tally)


def _check_step(method: Method, server: ServerSide, devices: object, kept_state: set[str]) -> None:
    """Refuse what a method of the user's own may get wrong, as soon as it shows."""
    if devices is None:
        raise InputError(f"the server_step of {method.name} must return its number of readers")
    if set(server.state) != kept_state:  # a resumed run would not have the new entry
        raise InputError(f"{method.name} must set each entry of server.state in its `start`")


def _record(history: History, method: Method, server: ServerSide, tally: Tally) -> None:
    epsilon = method.epsilon_after(server, tally.charged)
    sent = tally.updates * int(method.traffic(server).bytes_per_round)
    history.add(tally.charged, server.config.rounds, epsilon, sent)
