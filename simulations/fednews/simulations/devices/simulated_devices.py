"""Simulated devices' answers to a round, with masks or without."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fednews.client.federation.devices import Devices
from fednews.client.ledger.in_memory import Ledger
from fednews.server.hardware import Hardware
from fednews.server.recommending.recommender import seeded
from fednews.shared.privacy.plan import Cohort
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import NoisySum, PlainSum, Replies, Requests, Round, Task
from fednews.simulations.config import Config
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.log import Log
from fednews.simulations.methods.task_clients import TaskClients


@dataclass
class SimulatedDevices:
    """Simulates the readers `own` of a log. Rounds and the ledger number them from 0."""

    log: Log
    own: range
    config: Config
    identity_secret: bytes = field(default_factory=lambda: os.urandom(32))
    clients: VirtualClients | None = None  # once the catalogue is published
    task_clients: TaskClients | None = None  # once the model is shared

    def __post_init__(self) -> None:
        self.devices = Devices(
            self.log.reader_ids[self.own.start : self.own.stop],
            self.config.policy,
            Ledger(self.config.policy.budget, len(self.own)),
            self.identity_secret,
            self._vectors,
        )
        self._requests: Requests | None = None

    @property
    def lasting(self) -> dict[str, NDArray[np.float64]]:
        """The arrays that devices keep from round to round."""
        return {"spent": self.devices.ledger.spent}

    def sums(self, round_: Round) -> list[NoisySum]:
        """The shortcut: skip the masks, which cancel, and draw all noise shares at once."""
        stays = self._stages_answered(round_.number) > 2
        return [self._sum(round_, i, cohort, stays) for i, cohort in enumerate(round_.cohorts)]

    def answer(self, requests: Requests) -> Replies:
        """The full path: each device clips, rounds, adds its share and masks."""
        stays = self._stages_answered(requests.number) > requests.stage
        heard = replace(requests, messages={d: m for d, m in requests.messages.items() if stays[d]})
        self._requests = requests
        return self.devices.answer(
            heard, lambda device: self._randomness("share", requests.number, self.own[device])
        )

    def gather(self, task: Task) -> PlainSum:
        members = task.members[self._stages_answered(task.number)[task.members] > 2]
        return PlainSum(self._task_sum(task, self.own.start + members), len(members))

    def _task_sum(self, task: Task, readers: NDArray[np.int64]) -> NDArray[np.floating]:
        assert self.task_clients
        with self._draws(task.number, task.step, readers[:1].tolist()) as draws:
            return self.task_clients.sum(task, readers, draws)

    def _vectors(
        self, weights: NDArray[np.float32], devices: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        assert self._requests
        readers = self.own.start + devices
        if task := self._requests.task:
            return np.array([self._task_sum(task, np.array([r])) for r in readers], np.float32)
        with self._draws(self._requests.number, self.own.start):
            return self._clients.vectors(weights, readers)

    @contextmanager
    def _draws(self, *use: object) -> Iterator[np.random.Generator]:
        """Seed the model's dropout layers, and yield a generator for all else."""
        seed = int.from_bytes(self._randomness("draws", *use).bytes(32))
        with seeded(seed % 2**63, Hardware.choose(self.config.device).device):
            yield np.random.default_rng(seed)

    def _sum(self, round_: Round, index: int, cohort: Cohort, stays: NDArray[np.bool_]) -> NoisySum:
        charged = self.devices.ledger.charge(cohort.members, cohort.mechanism)
        readers = self.own.start + charged[stays[charged]]
        with self._draws(round_.number, index, self.own.start):
            total = self._clipped_sum(round_, readers, cohort.mechanism.clip)
        noise = self._randomness(round_.number, index, self.own.start)
        return NoisySum(cohort.mechanism.privatise_sum(total, len(readers), noise), len(readers))

    def _clipped_sum(
        self, round_: Round, readers: NDArray[np.int64], clip: float
    ) -> NDArray[np.float64]:
        later = self._groups[round_.number :]
        again = bool(later) and later[0] in later[1:] and not self.config.dropout_rate
        return self._clients.clipped_sum(round_.weights, readers, clip, again)

    @cached_property
    def _groups(self) -> tuple[int, ...]:
        return self.config.sized_for(self.log.readers).groups(self.log.readers)

    def _stages_answered(self, number: int) -> NDArray[np.float64]:
        """A dropout leaves before its keys, its shares or its vector, whatever it clicked."""
        if not (rate := self.config.dropout_rate):
            return np.full(len(self.own), np.inf)
        # Without a seed too, every stage of a round must see the same draws.
        seed = (
            int.from_bytes(self.identity_secret) if self.config.seed is None else self.config.seed
        )
        draws = Randomness.for_simulation(seed, "dropouts", number).uniform(self.own.stop)
        draws = draws[self.own.start :]
        return np.where(draws < rate, np.floor(3 * draws / rate), np.inf)

    def _randomness(self, *use: object) -> Randomness:
        return Randomness.for_simulation(self.config.seed, *use)

    @property
    def _clients(self) -> VirtualClients:
        if self.clients is None:
            raise RuntimeError("no catalogue has been published")
        return self.clients
