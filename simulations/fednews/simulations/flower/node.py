"""The ClientApp: a SuperNode that hosts one partition of the readers."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fednews.client.ledger import Ledger
from fednews.server.flower import pack, unpack
from fednews.server.hardware import Hardware
from fednews.shared import wire, wire_pb2
from fednews.shared.errors import InputError
from fednews.simulations.flower.job import Job
from fednews.simulations.host import Host
from fednews.simulations.log import Log
from fednews.simulations.splits import training_log
from fednews.simulations.virtual_clients import VirtualClients

app = ClientApp()


def _handler(
    answer: Callable[[bytes, Context], bytes],
) -> Callable[[Message, Context], Message]:
    def handle(message: Message, context: Context) -> Message:
        try:
            return Message(pack(answer(unpack(message.content), context)), reply_to=message)
        except InputError as error:
            return Message(Error(0, str(error)), reply_to=message)

    return handle


@app.query("roster")
@_handler
def roster(_: bytes, context: Context) -> bytes:
    partition, partitions = _partition(context)
    readers = len(_own_readers(context))
    message = wire_pb2.HostRoster(partition=partition, partitions=partitions, readers=readers)
    return message.SerializeToString()


@app.train("publish")
@_handler
def publish(publication: bytes, context: Context) -> bytes:
    # Any of Flower's worker processes may get the next message, so this is kept with the node.
    spent = np.zeros(len(_own_readers(context)))
    context.state.update(pack(publication, "publication"))
    context.state.update(pack(spent.tobytes(), "spent"))
    return b""


@app.train("sum")
@_handler
def noisy_sums(request: bytes, context: Context) -> bytes:
    job, state = Job.of(context), context.state
    ledger = Ledger(job.config.budget, np.frombuffer(unpack(state, "spent")).copy())
    host = Host(
        _clients(job, unpack(state, "publication")),
        ledger,
        job.config.seed,
        _own_readers(context).start,
    )
    sums = host.collect(wire.decode_round(request))
    state.update(pack(ledger.spent.tobytes(), "spent"))
    return wire.encode_sums(sums)


def _partition(context: Context) -> tuple[int, int]:
    return int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])


def _own_readers(context: Context) -> range:
    job = Job.of(context)
    readers = _log(job.data, job.config.holdout).readers
    partition, partitions = _partition(context)
    return range(readers * partition // partitions, readers * (partition + 1) // partitions)


@lru_cache(maxsize=1)
def _log(data: Path, holdout: bool) -> Log:
    return training_log(data, holdout)


@lru_cache(maxsize=1)
def _clients(job: Job, publication: bytes) -> VirtualClients:
    log = _log(job.data, job.config.holdout)
    hardware = Hardware.choose(job.config.device, job.config.precision)
    return VirtualClients(log, wire.decode_publication(publication), hardware)
