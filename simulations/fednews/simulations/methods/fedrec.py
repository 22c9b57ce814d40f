"""FedRec (Qi et al., 2020): each client clips every value of its gradient, and adds Laplace noise.

Guarantee: replacing a reader's data by none moves each of d values by at most the clip, so one
upload is (d × clip / scale)-private, and a reader's uploads add up. Sample counts have no noise.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fednews.server.models.architecture import trainable
from fednews.server.training.optimisers import set_gradients
from fednews.shared.protocol.rounds import Task
from fednews.simulations.methods.method import NO_PRIVACY, Method, flatten


class FedRec(Method):
    def prepare(self, number: int) -> Callable[[], int]:
        weights = trainable(self.recommender)

        def run() -> int:
            task = Task(number, "update", self.sample(number, self._count), flatten(weights))
            answer = self.transport.gather(task)
            if not (samples := answer.total[-1]):
                return 0
            set_gradients(weights, torch.from_numpy(answer.total[:-1] / samples))
            self.optimisers.step(1)
            return answer.devices

        return run

    def privacy(self) -> dict[str, Any]:
        settings, turns = self.settings, np.zeros(self.transport.readers, np.int64)
        revealed = {"revealed": "Each reader's number of samples is sent without noise."}
        if not settings.laplace_scale or math.isinf(settings.coordinate_clip):
            return NO_PRIVACY | revealed
        for number in range(self.rounds):
            turns[self.sample(number, self._count)] += 1
        each = settings.coordinate_clip / settings.laplace_scale
        return {
            "epsilon": each * self._length * int(turns.max()),
            "delta": 0.0,
            "noise_multiplier": math.sqrt(2 / self._length) / each,
            "max_participations": int(turns.max()),
            "epsilon_per_coordinate": each,
            "epsilon_per_upload": each * self._length,
            **revealed,
        }

    def traffic(self) -> tuple[int, int]:
        return 8 * self._length + 4, 0

    @property
    def _count(self) -> int:
        return max(1, round(self.settings.sample_rate * self.transport.readers))

    @property
    def _length(self) -> int:
        return sum(weight.numel() for weight in trainable(self.recommender))
