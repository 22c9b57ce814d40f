"""What a method's server step works with: the model, its optimiser, and a way to the clients."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from fednews.server.models.architecture import trainable
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.optimisers import Optimiser, Optimisers, set_gradients
from fednews.server.training.pooled_sum import PooledSum
from fednews.shared.errors import InputError
from fednews.shared.privacy.plan import Plan
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import PlainSum, Query
from fednews.shared.uploads.plan import TaskPlan
from fednews.simulations.conditions.attendance import Attendance
from fednews.simulations.config import Config
from fednews.simulations.devices.attackers import against_the_gradient
from fednews.simulations.devices.transports import SimulatedTransport
from fednews.simulations.log import Log
from fednews.simulations.methods.method import Readers
from fednews.simulations.training.noisy_sums import NoisySums


class ServerSide:
    """The server of one run, as a method sees it.

    It needs the readers' `log` only to simulate conditions that follow from it.
    """

    def __init__(
        self,
        recommender: Recommender,
        encoded: Encoded,
        config: Config,
        transport: SimulatedTransport,
        log: Log | None = None,
    ) -> None:
        self.attendance = Attendance(config, transport.readers, log)
        self.recommender = recommender
        self.encoded = encoded  # the catalogue, as the news model reads it
        self.config = config
        self.transport = transport
        # The method's own numbers and arrays. Those that `start` sets are kept in checkpoints.
        self.state: dict[str, Any] = {}
        self._sums = NoisySums(transport, config, against_the_gradient)
        self._secrets: dict[int, Randomness] = {}
        self._asked: set[tuple[object, ...]] = set()

    @property
    def readers(self) -> int:
        """The size of the roster."""
        return self.transport.readers

    @cached_property
    def length(self) -> int:
        """The number of weights that are trained."""
        return sum(weight.numel() for weight in trainable(self.recommender))

    @cached_property
    def optimisers(self) -> Optimiser:
        """What steps the weights: the option strategy, or else the option optimiser."""
        config = self.config
        if config.strategy:
            from fednews.simulations.flower.strategies import StrategyOptimiser

            return StrategyOptimiser(self.recommender, config.strategy, config.learning_rate)
        return Optimisers(self.recommender, config, config.learning_rate, config.steps_layers_alike)

    def weights(self) -> NDArray[np.float32]:
        """Return the weights that are trained, end to end."""
        return flatten(trainable(self.recommender))

    def step(self, gradient: NDArray[np.floating], scale: float = 1.0) -> None:
        """Descend a gradient that is laid out as `weights`, by this share of the learning rate."""
        if np.shape(gradient) != (self.length,):
            raise InputError(
                f"a gradient must have the shape ({self.length},), and not {np.shape(gradient)}"
            )
        set_gradients(trainable(self.recommender), torch.from_numpy(gradient))
        self.optimisers.step(scale)

    def share_model(self) -> None:
        """Give the clients the whole model, so that they can work out its gradients."""
        self.transport.share(self.recommender, self.encoded)

    def sample(self, number: int, count: int) -> Readers:
        """Draw a round's readers from a public generator. No privacy may be claimed for it."""
        return self.attendance.sample(number, count)

    def group(self, number: int, groups: int) -> Readers:
        """Return a round's readers, if so many fixed groups take turns. They share no reader."""
        return self.attendance.group(number, groups)

    def secret(self, number: int) -> Randomness:
        """Return a round's cryptographic stream, for sampling and noise."""
        # Under a seed, a second stream for the round would repeat the first.
        if number not in self._secrets:
            name = self.config.method_class.name
            self._secrets[number] = Randomness.for_simulation(self.config.seed, name, number)
        return self._secrets[number]

    def plain_sum(self, query: Query, readers: Readers) -> PlainSum:
        """Return the sum of these readers' `client_step`. A reader is asked at most once."""
        members = np.unique(readers)
        if len(members):
            self._refuse_repeat(query, members[0])
        if self.config.attendance != "always":
            members = np.intersect1d(members, self.attendance.present(query.number))
        return self.transport.gather(query, members)

    def noisy_sum(
        self, query: Query, plan: Plan | TaskPlan, groups: Iterable[Readers] | None = None
    ) -> PooledSum:
        """Return a sum that is clipped and noised by the plan, and charged to devices' ledgers.

        It is over these groups, or else over the readers whose turn it is in the plan.
        """
        self._refuse_repeat(query)
        if groups is None and self.config.chooses_readers:
            groups = _groups_of(self.attendance.members(query.number, plan), plan)
            if not groups:
                return PooledSum.empty(query.length)
        if isinstance(plan, Plan):
            return self._sums.in_cohorts(query, plan, groups)
        members = plan.members(query.number) if groups is None else np.concatenate(list(groups))
        return self._sums.by_uploads(query, plan.mechanism, np.unique(members))

    def _refuse_repeat(self, query: Query, *others: object) -> None:
        """Under a seed, clients' noise follows from the query's number and step."""
        key = (query.number, query.step, *others)
        if key in self._asked:
            raise InputError(
                f"the step {query.step!r} was asked twice with the number {query.number}, so its "
                "noise could cancel; give each query its round's number, and a step of its own"
            )
        self._asked.add(key)

    def tensors(self) -> dict[str, Tensor]:
        """Return all that a checkpoint must keep."""
        own = {name: torch.from_numpy(np.array(value)) for name, value in self.state.items()}
        return self.recommender.state_dict() | self.optimisers.state() | own

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Go on from what `tensors` returned."""
        self.optimisers.restore(self.recommender, tensors)
        for name in self.state:
            saved = tensors[name].cpu().numpy().copy()
            self.state[name] = saved if saved.ndim else saved.item()


def _groups_of(members: Readers, plan: Plan | TaskPlan) -> list[Readers]:
    """Divide whoever came into the cohorts that the plan allows, if any, or into one task."""
    if isinstance(plan, TaskPlan):
        return [members] if len(members) else []
    count = max(1, math.ceil(len(members) / plan.max_cohort))
    cohorts = np.array_split(members, count)
    return [np.sort(cohort) for cohort in cohorts if len(cohort) >= plan.min_cohort]


def flatten(weights: Sequence[nn.Parameter]) -> NDArray[np.float32]:
    """Return weights end to end. A user model may have none."""
    if not weights:
        return np.zeros(0, np.float32)
    return parameters_to_vector(weights).detach().cpu().numpy()
