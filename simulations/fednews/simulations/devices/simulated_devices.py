"""Simulated devices' answers to a query: in cohorts, with masks or without, or as uploads."""

import math
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fednews.client.federation.devices import Devices
from fednews.client.ledger.in_memory import Ledger
from fednews.client.policy import Policy
from fednews.server.hardware import Hardware
from fednews.server.recommending.recommender import seeded
from fednews.shared.errors import InputError
from fednews.shared.privacy.clipping import clip_factors
from fednews.shared.privacy.plan import Cohort
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import (
    GRADIENT,
    PlainSum,
    Query,
    Replies,
    Requests,
    Round,
    Uploaded,
    UploadRequest,
    counter_unit,
)
from fednews.simulations.conditions.reliability import dropout_rates, is_straggler
from fednews.simulations.config import Config
from fednews.simulations.devices.client_side import ClientSide
from fednews.simulations.devices.own_draws import RoundingDraws
from fednews.simulations.devices.uploading import as_uploaded, batches
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.log import Log
from fednews.simulations.methods.method import Method, Readers, Total
from fednews.simulations.schedule import groups_by_round, sized_for

# A device's vector is in the sum once it has answered this many stages: keys, shares and upload.
STAGES_TO_UPLOAD = 3


def policy_for(config: Config) -> Policy:
    """Return what simulated devices allow: just what the run's plan asks."""
    if not config.method_class.supports.device_budgets:  # they may mask, but add no noise
        config = config.model_copy(update={"epsilon": math.inf, "min_cohort": 2})
    return Policy(
        epsilon=config.epsilon,
        delta=config.delta,
        min_cohort=config.min_cohort,
        tolerated_colluders=config.tolerated_colluders,
    )


@dataclass
class SimulatedDevices:
    """The devices of the readers `own` of a log. Rounds and the ledger number them from 0."""

    log: Log
    own: range
    config: Config
    identity_secret: bytes = field(default_factory=lambda: os.urandom(32))
    clients: VirtualClients | None = None  # once the catalogue is published
    client_side: ClientSide | None = None  # once the whole model is shared

    def __post_init__(self) -> None:
        policy = policy_for(self.config)
        self.ledger = Ledger(policy.budget, len(self.own))
        self.devices = Devices(
            self.log.reader_ids[self.own.start : self.own.stop],
            policy,
            self.ledger,
            self.identity_secret,
            self._vectors,
        )

    @property
    def lasting(self) -> dict[str, NDArray[np.float64]]:
        """The arrays that devices keep from round to round."""
        return {"spent": self.ledger.spent}

    def clipped_sums(self, round_: Round) -> list[PlainSum]:
        """Charge each cohort's devices, and return their sum for `unmasked_sums` to noise."""
        return [self._sum(round_.query, cohort) for cohort in round_.cohorts]

    def answer(self, requests: Requests) -> Replies:
        """Answer a stage of secure aggregation: each device clips, rounds, noises and masks."""
        stays = self._stages_answered(requests.number) > requests.stage
        heard = {device: data for device, data in requests.messages.items() if stays[device]}

        def noise_of(device: int) -> Randomness:
            assert requests.query
            return self._randomness(
                *requests.query.naming("share", requests.number, self.own[device])
            )

        return self.devices.answer(replace(requests, messages=heard), noise_of)

    def gather(self, query: Query, members: Readers) -> PlainSum:
        """Return the plain sum of the method's client step, over the members who stay."""
        members = self._staying(query, members)
        return PlainSum(self._client_step(query, self.own.start + members), len(members))

    def upload(self, request: UploadRequest) -> Uploaded:
        """Return the members' uploads. Each device clips, rounds and pays as the SDK does."""
        query = request.query
        task = request.task
        uploaded = Uploaded.nothing(query.length)
        for devices in batches(request.members, query.length):
            rounding = self._rounding(query, self.own.start + devices)
            integers = task.integers(self._with_counters(query, devices), rounding)
            first_in_task = np.zeros(len(devices))
            charges = self.ledger.charge_uploads(devices, task.mechanism, integers, first_in_task)
            arrived = charges.integers[self._stays(query)[devices]]
            uploaded += as_uploaded(task, arrived, request.sealing_key)
        return uploaded

    def _with_counters(self, query: Query, devices: Readers) -> NDArray[np.float32]:
        """Return each device's answer. A gradient is clipped, and says whether it had data."""
        vectors = self._vectors(query, devices)
        if query.step != GRADIENT:
            return vectors
        clip = self.config.clip
        counters = np.zeros((len(devices), query.length - len(query.weights)), np.float32)
        has_data = self._clients.samples(self.own.start + devices) > 0
        counters[has_data, :1] = counter_unit(clip)
        factors = clip_factors(np.linalg.norm(vectors, axis=1, keepdims=True), clip)
        return np.hstack([vectors * factors, counters])

    def _sum(self, query: Query, cohort: Cohort) -> PlainSum:
        charged = self.ledger.charge(cohort.members, cohort.mechanism)
        devices = self._staying(query, charged)
        with self._seeded_dropout(query):
            return PlainSum(self._clipped_sum(query, devices, cohort.mechanism.clip), len(devices))

    def _clipped_sum(self, query: Query, devices: Readers, clip: float) -> NDArray[np.float64]:
        if query.step != GRADIENT:
            total = np.zeros(query.length)
            for device in devices:
                vector = self._vectors(query, np.array([device])).astype(np.float64)
                factor = clip_factors(np.linalg.norm(vector, axis=1), clip)
                total += factor @ np.nan_to_num(vector, posinf=0, neginf=0)
            return total
        later = self._groups[query.number :]
        is_steady = not (self.config.dropout_rate or self.config.chooses_readers)
        again = bool(later) and later[0] in later[1:] and is_steady
        return self._clients.clipped_sum(query.weights, self.own.start + devices, clip, again)

    def _vectors(self, query: Query, devices: Readers) -> NDArray[np.float32]:
        """Return each device's own answer: [devices, length]."""
        readers = self.own.start + devices
        if query.step != GRADIENT:
            answers = [self._client_step(query, np.array([reader])) for reader in readers]
            return np.array(answers, np.float32)
        with self._seeded_dropout(query):
            return self._clients.vectors(query.weights, readers)

    def _client_step(self, query: Query, readers: Readers) -> Total:
        method = self._method
        if self.client_side is None:
            raise InputError(f"{method.name} must call server.share_model() in its `start`")
        secret = self._randomness("draws", query.number, query.step, readers[:1].tolist())
        draws = np.random.default_rng(int.from_bytes(secret.bytes(32)))
        with self._seeded_dropout(query):
            total = np.asarray(method.client_step(self.client_side, query, readers, draws))
        if total.shape != (query.length,):
            raise InputError(
                f"the client_step of {method.name} returned the shape {total.shape}, and the "
                f"query asked for ({query.length},)"
            )
        return total

    @cached_property
    def _method(self) -> Method:
        return self.config.method_class(self.config)

    def _seeded_dropout(self, query: Query) -> AbstractContextManager[None]:
        """Return a context in which torch has the query's seed, which dropout's keys follow."""
        seed = int.from_bytes(self._randomness("dropout", query.number, query.step).bytes(7))
        return seeded(seed, Hardware.choose(self.config.device).device)

    def _rounding(self, query: Query, names: NDArray[np.int64]) -> Randomness:
        """Return the draws that round a batch of uploads. Each upload has a name of its own."""
        return RoundingDraws.of(self.config.seed, query.naming("rounding", query.number), names)

    @cached_property
    def _groups(self) -> tuple[int, ...]:
        return groups_by_round(sized_for(self.config, self.log.readers), self.log.readers)

    def _staying(self, query: Query, devices: Readers) -> Readers:
        return devices[self._stays(query)[devices]]

    def _stays(self, query: Query) -> NDArray[np.bool_]:
        """Return whether each device's vector reaches the server."""
        return self._stages_answered(query.number) >= STAGES_TO_UPLOAD

    def _stages_answered(self, number: int) -> NDArray[np.float64]:
        """A dropout leaves before its keys, its shares or its vector. A straggler's is late."""
        config = self.config
        stages = np.full(len(self.own), np.inf)
        if config.stragglers and not config.method_class.supports.partial_work:
            is_slow = is_straggler(config, self.log.readers)[self.own.start : self.own.stop]
            stages[is_slow] = STAGES_TO_UPLOAD - 1
        if not config.dropout_rate:
            return stages
        seed = config.seed
        if seed is None:  # even so, every stage of a round must see the same draws
            seed = int.from_bytes(self.identity_secret)
        draws = Randomness.for_simulation(seed, "dropouts", number).uniform(self.own.stop)
        shares = draws[self.own.start :] / self._dropout_rates
        return np.where(shares < 1, np.floor(STAGES_TO_UPLOAD * shares), stages)

    @cached_property
    def _dropout_rates(self) -> NDArray[np.float64]:
        return dropout_rates(self.config, self.log)[self.own.start : self.own.stop]

    def _randomness(self, *use: object) -> Randomness:
        return Randomness.for_simulation(self.config.seed, *use)

    @property
    def _clients(self) -> VirtualClients:
        if self.clients is None:
            raise RuntimeError("no catalogue has been published")
        return self.clients
