"""How the weights are stepped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fednews.server.config.settings import Settings
from fednews.server.models.architecture import trainable
from fednews.server.recommending.recommender import Recommender

_PLAIN: Any = {"dampening": 0.0, "nesterov": False}
_ADAM: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "fused": True}


def set_gradients(weights: Sequence[Tensor], gradient: Tensor) -> None:
    """Give each weight its part of one flat gradient."""
    if not weights:
        return
    parts = gradient.to(weights[0]).split([weight.numel() for weight in weights])
    for weight, part in zip(weights, parts, strict=True):
        weight.grad = part.view_as(weight)


@dataclass
class Descent:
    """By torch's functions, because its optimiser classes take over a second to import."""

    weights: list[nn.Parameter]
    learning_rate: float
    momentum: float | None  # None is Adam
    memory: dict[int, dict[str, Tensor]] = field(default_factory=dict)  # by a weight's place

    @torch.no_grad()
    def step(self, share: float) -> None:
        places = [i for i, weight in enumerate(self.weights) if weight.grad is not None]
        if not places:
            return
        weights: list[Tensor] = [self.weights[i] for i in places]
        grads = [cast(Tensor, weight.grad) for weight in weights]
        common: Any = {"lr": share * self.learning_rate, "weight_decay": 0.0, "maximize": False}

        def kept(name: str, start: Callable[[Tensor], Tensor] = torch.zeros_like) -> list[Any]:
            for i, weight in zip(places, weights, strict=True):
                if name not in self.memory.setdefault(i, {}):
                    self.memory[i][name] = start(weight)
            return [self.memory[i][name] for i in places]

        if self.momentum is not None:
            buffers = kept("momentum_buffer") if self.momentum else [None] * len(weights)
            sgd(weights, grads, buffers, momentum=self.momentum, **_PLAIN, **common)
        else:
            steps = kept("step", lambda weight: weight.new_zeros(()))
            adam(weights, grads, kept("exp_avg"), kept("exp_avg_sq"), [], steps, **_ADAM, **common)


class Optimisers:
    """The default model is scaled for momentum. An encoder's layers always take Adam."""

    def __init__(self, recommender: Recommender, settings: Settings, learning_rate: float) -> None:
        news = recommender.news
        layers = set(news.upper.parameters()) if news.upper else set()
        own = [*trainable(recommender.user), *(w for w in trainable(news) if w not in layers)]
        momentum = None if settings.optimiser == "adam" else settings.momentum
        self._all = [Descent(own, learning_rate, momentum)]
        if news.upper is not None:
            self._all.append(
                Descent(list(news.upper.parameters()), settings.encoder_learning_rate, None)
            )

    def state(self) -> dict[str, Tensor]:
        return {
            f"optimiser.{i}.{weight}.{name}": value
            for i, descent in enumerate(self._all)
            for weight, values in descent.memory.items()
            for name, value in values.items()
        }

    def restore(self, recommender: Recommender, tensors: dict[str, Tensor]) -> None:
        """Load the weights, and the state that goes with them."""
        recommender.load_state_dict({name: tensors[name] for name in recommender.state_dict()})
        for key, value in tensors.items():
            if key.startswith("optimiser."):
                i, weight, name = key.split(".")[1:]
                descent = self._all[int(i)]
                device = descent.weights[0].device
                descent.memory.setdefault(int(weight), {})[name] = value.to(device, copy=True)

    def step(self, share: float) -> None:
        """Take this share of a full step."""
        for descent in self._all:
            descent.step(share)
