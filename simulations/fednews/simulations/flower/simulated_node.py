"""A node of Flower's simulation engine: it reads the run's data, and follows the run's settings."""

import os
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np
from flwr.app import Context

from fednews.server.flower.records import pack, unpack
from fednews.server.hardware import Hardware
from fednews.server.recommender import WEIGHTS, Recommender
from fednews.shared import wire
from fednews.shared.wire_pb2 import HostRoster
from fednews.simulations.flower.job import Job
from fednews.simulations.flower.node_state import resume_rounds, suspend_rounds
from fednews.simulations.host import Host
from fednews.simulations.log import Log
from fednews.simulations.methods import task_clients
from fednews.simulations.splits import training_log
from fednews.simulations.task_clients import TaskClients
from fednews.simulations.virtual_clients import VirtualClients


class SimulatedNode:
    """Any of Ray's workers may get the next message, so all that lasts is in the node's state."""

    def __init__(self, context: Context) -> None:
        self._job, self._state = Job.of(context), context.state
        log = _log(self._job.data, self._job.config.holdout)
        index, count = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
        own = range(log.readers * index // count, log.readers * (index + 1) // count)
        self._roster = HostRoster(partition=index, partitions=count, readers=len(own))
        if "secret" not in self._state:
            self._keep(secret=os.urandom(32), spent=np.zeros((len(own), 2)).tobytes())
        self._host = Host(log, own, self._job.config, unpack(self._state, "secret"))

    def answer(self, action: str, request: bytes) -> bytes:
        host, state = self._host, self._state
        if action == "roster":
            if self._job.config.masks:
                self._roster.identities.extend(host.devices.identities())
            return self._roster.SerializeToString()
        if action in ("publish", "share"):
            self._keep(**{action: request})
        if "publish" in state:
            host.clients = _clients(self._job, unpack(state, "publish"))
        else:
            host.task_clients = _task_clients(self._job, unpack(state, "share"))
        if action in ("publish", "share"):
            return b""
        if action == "task":
            return wire.encode_plain_sum(host.gather(wire.decode_task(request)))
        host.devices.ledger.spent[:] = np.frombuffer(unpack(state, "spent")).reshape(-1, 2)
        host.devices.rounds = resume_rounds(state)
        if action == "sum":
            reply = wire.encode_sums(host.sums(wire.decode_round(request)))
        else:
            reply = wire.encode_replies(host.answer(wire.decode_requests(request)))
        self._keep(spent=host.devices.ledger.spent.tobytes())
        suspend_rounds(state, host.devices.rounds)
        return reply

    def _keep(self, **values: bytes) -> None:
        for name, value in values.items():
            self._state.update(pack(value, name))


@lru_cache(maxsize=1)
def _log(data: Path, holdout: bool) -> Log:
    return training_log(data, holdout)


@lru_cache(maxsize=1)
def _clients(job: Job, publication: bytes) -> VirtualClients:
    hardware = Hardware.choose(job.config.device, job.config.precision)
    log = _log(job.data, job.config.holdout)
    return VirtualClients.on_held_vectors(log, wire.decode_publication(publication), hardware)


@lru_cache(maxsize=1)
def _task_clients(job: Job, weights: bytes) -> TaskClients:
    config = job.config
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, WEIGHTS).write_bytes(weights)
        recommender = Recommender.load(Path(folder), config.device, model=config.model)
    return task_clients(_log(job.data, config.holdout), recommender, config)
