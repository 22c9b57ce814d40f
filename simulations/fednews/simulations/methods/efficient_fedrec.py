"""Efficient-FedRec (Yi et al., 2021): clients run the user model on their group's news vectors.

It has no differential privacy. Secure aggregation hides who in a group had an article, but the
server learns every article that any of them had.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fednews.server.models.architecture import trainable
from fednews.server.training.optimisers import set_gradients
from fednews.shared.errors import InputError
from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol.rounds import PlainSum, Round, Task
from fednews.simulations.methods.method import NO_PRIVACY, Method, flatten

# Under masks, values are sent as integers, and a longer vector than this is scaled down.
MASKED_NORM = 1000.0
# Activations kept for the backward pass, in tokens × layers × width; about 6 GB. Any more articles
# are encoded a second time.
KEPT_VALUES = 70_000_000


class EfficientFedRec(Method):
    saves_every_round = False

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._unions = torch.zeros(2, dtype=torch.int64)  # their articles in all, and their number
        if self.settings.group_size > self.transport.readers:
            raise InputError(f"group_size is above the {self.transport.readers:,} readers")

    def prepare(self, number: int) -> Callable[[], int]:
        return lambda: self._run(number)

    def _run(self, number: int) -> int:
        members, encoded = self.sample(number, self.settings.group_size), self.encoded
        marks = self._sum(Task(number, "union", members, np.zeros(0, np.float32)), len(encoded.ids))
        if not marks or not len(union := np.flatnonzero(marks.total)):
            return 0
        self._unions += torch.tensor([len(union), 1])
        self.recommender.zero_grad()
        vectors, backpropagate = self._encode(torch.from_numpy(union).to(encoded.categories.device))
        user = trainable(self.recommender.user)
        weights = np.concatenate([flatten(user), vectors.cpu().numpy().ravel()])
        answer = self._sum(Task(number, "gradient", members, weights, union), len(weights) + 1)
        if not answer or (samples := answer.total[-1]) < 0.5:
            return 0
        gradient = torch.from_numpy(answer.total[:-1] / samples).to(vectors)
        set_gradients(user, gradient[: -vectors.numel()])
        backpropagate(gradient[-vectors.numel() :].view_as(vectors))
        self.optimisers.step(1)
        return answer.devices

    def _encode(self, union: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
        """Return the union's vectors, and what takes their gradient into the news model."""
        news, encoded = self.recommender.news, self.encoded
        layers = len(news.upper.layers) if news.upper else 1
        room = KEPT_VALUES // (layers * len(news.default.centre))
        vectors, parts = torch.empty(len(union), 1 + news.dim, device=union.device), []
        for places in encoded.chunks(union):
            room -= int(encoded.states.lengths[union[places]].sum())
            with torch.set_grad_enabled(room > 0):
                part = news(encoded, union[places])
            vectors[places] = part.detach()
            parts.append((places, part))

        def backpropagate(gradient: Tensor) -> None:
            for places, part in parts if trainable(news) else []:
                (part if part.requires_grad else news(encoded, union[places])).backward(
                    gradient[places]
                )

        return vectors, backpropagate

    def _sum(self, task: Task, length: int) -> PlainSum | None:
        """Masks cancel, so a simulation skips them unless it is asked not to."""
        if not self.transport.masked:
            return self.transport.gather(task)
        noiseless = {"epsilon": math.inf, "clip": MASKED_NORM, "rounds": 2 * self.rounds}
        noiseless |= {"min_cohort": 2, "max_cohort": len(task.members)}
        plan = self.settings.model_copy(update=noiseless).plan(len(task.members), length)
        cohort = Cohort(task.members, plan.mechanisms[len(task.members)])
        round_ = Round(task.number, np.zeros(length, np.float32), [cohort], task)
        [answer] = self.transport.collect(round_)
        return PlainSum(answer.total / cohort.mechanism.scale, answer.devices) if answer else None

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"unions": self._unions}

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        super().load_state(tensors)
        self._unions = tensors["unions"].clone()

    def privacy(self) -> dict[str, Any]:
        return NO_PRIVACY | {
            "mean_union": self._mean_union,
            "revealed": (
                f"No differential privacy. Each round the server learns the {self._mean_union:,} "
                f"articles, on average, that a group of {self.settings.group_size} clicked or was "
                "shown, and their exact gradients. Two groups with one reader in common give away "
                "that reader's history."
            ),
        }

    def traffic(self) -> tuple[int, int]:
        """The marks for the union, and then weights and vectors both ways; masking aside."""
        user = sum(weight.numel() for weight in trainable(self.recommender.user))
        vectors = self._mean_union * self.recommender.news.dim
        return 4 * len(self.encoded.ids) + 8 * (user + vectors), 0

    @property
    def _mean_union(self) -> int:
        return int(self._unions[0] // self._unions[1].clamp(min=1))
