"""A node of Flower's simulation engine: it reads the run's data, and follows the run's settings."""

import hashlib
import os
import tempfile
from functools import lru_cache
from pathlib import Path

import numpy as np
from flwr.app import Context

from fednews.server.flower.records import SET_UPS, LacksSetUpError, pack, unpack
from fednews.server.hardware import Hardware
from fednews.server.recommending.recommender import WEIGHTS, Recommender
from fednews.shared.protocol import wire
from fednews.shared.protocol.wire_pb2 import HostRoster
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.data.options import DataOptions
from fednews.simulations.devices.client_side import ClientSide
from fednews.simulations.devices.simulated_devices import SimulatedDevices
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.evaluation import reader_scores
from fednews.simulations.flower.job import Job
from fednews.simulations.flower.node_state import resume_rounds, suspend_rounds
from fednews.simulations.log import Log
from fednews.simulations.replay.trend_clients import TrendClients
from fednews.simulations.replay.trending_devices import TrendingDevices

_held: dict[bytes, bytes] = {}  # this worker's set-up, by its name


class SimulatedNode:
    """One partition of the readers, in a worker of Flower's simulation engine.

    Any of Ray's workers may get the next message, so all that lasts is in the node's state. That
    travels with each message, and so only names the catalogue or model, which workers hold.
    """

    def __init__(self, context: Context) -> None:
        self._job = Job.of(context)
        self._state = context.state
        self._partition = [int(context.node_config[k]) for k in ("partition-id", "num-partitions")]
        if "secret" not in self._state:
            self._keep(secret=os.urandom(32))

    def answer(self, action: str, request: bytes) -> bytes:
        """Return the reply to one of the server's messages."""
        if action in SET_UPS:
            self._set_up(action, request)
            self._devices()
            return b""
        simulated = self._devices()
        state = self._state
        if action == "roster":
            index, count = self._partition
            identities = simulated.devices.identities() if self._job.config.masks else []
            return HostRoster(
                partition=index, partitions=count, readers=len(simulated.own), identities=identities
            ).SerializeToString()
        if action == "task":
            return wire.encode_plain_sum(simulated.gather(*wire.decode_task(request)))
        for name, values in simulated.lasting.items():
            if name in state:
                values[:] = np.frombuffer(unpack(state, name)).reshape(values.shape)
        simulated.devices.rounds = resume_rounds(state)
        if action == "sum":
            reply = wire.encode_sums(simulated.clipped_sums(wire.decode_round(request)))
        elif action == "upload":
            reply = wire.encode_uploaded(simulated.upload(wire.decode_upload_request(request)))
        else:
            reply = wire.encode_replies(simulated.answer(wire.decode_requests(request)))
        self._keep(**{name: values.tobytes() for name, values in simulated.lasting.items()})
        suspend_rounds(state, simulated.devices.rounds)
        return reply

    def _set_up(self, action: str, content: bytes) -> None:
        name = action.encode() + b" " + hashlib.sha256(content).digest()
        if action == "replay" and name != unpack(self._state, "set-up"):
            self._state.pop("spent", None)  # other readers, with ledgers of their own
        self._keep(**{"set-up": name})
        _held.clear()
        _held[name] = content

    def _devices(self) -> SimulatedDevices:
        job = self._job
        secret = unpack(self._state, "secret")
        name = unpack(self._state, "set-up")
        if name and name not in _held:
            raise LacksSetUpError
        if name.startswith(b"replay"):
            clients = _trend_clients(job, _held[name])
            return TrendingDevices(clients, self._own(clients.log), job.config.for_replay(), secret)
        log = _dataset(job.data, job.config.reading).training
        simulated = SimulatedDevices(log, self._own(log), job.config, secret)
        if name.startswith(b"publish"):
            simulated.clients = _clients(job, _held[name])
        if name.startswith(b"share"):
            simulated.client_side = _client_side(job, _held[name])
        return simulated

    def _own(self, log: Log) -> range:
        index, count = self._partition
        return range(log.readers * index // count, log.readers * (index + 1) // count)

    def _keep(self, **values: bytes) -> None:
        for name, value in values.items():
            self._state.update(pack(value, name))


@lru_cache(maxsize=1)
def _dataset(data: Path, options: DataOptions) -> Dataset:
    return Dataset(data, options)


@lru_cache(maxsize=1)
def _clients(job: Job, publication: bytes) -> VirtualClients:
    hardware = Hardware.choose(job.config.device, job.config.precision)
    log = _dataset(job.data, job.config.reading).training
    return VirtualClients.on_held_vectors(log, wire.decode_publication(publication), hardware)


@lru_cache(maxsize=1)
def _client_side(job: Job, weights: bytes) -> ClientSide:
    log = _dataset(job.data, job.config.reading).training
    return ClientSide(log, _loaded(job, weights), job.config)


@lru_cache(maxsize=1)
def _trend_clients(job: Job, weights: bytes) -> TrendClients:
    config = job.config
    recommender = _loaded(job, weights)
    data = _dataset(job.data, config.reading)
    log = data.scoring
    encoded = recommender.news.encode(log.articles)
    scores = reader_scores(recommender, encoded, log, (data.training, config))
    return TrendClients(log, config.sharpness * scores, config.for_replay())


def _loaded(job: Job, weights: bytes) -> Recommender:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, WEIGHTS).write_bytes(weights)
        return Recommender.load(Path(folder), job.config.device, model=job.config.model)
