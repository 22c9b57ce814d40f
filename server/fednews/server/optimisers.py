"""How the weights are stepped."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import trainable
from fednews.server.recommender import Recommender
from fednews.server.settings import Settings


def set_gradients(weights: Sequence[nn.Parameter], gradient: Tensor) -> None:
    parts = gradient.to(weights[0]).split([weight.numel() for weight in weights])
    for weight, part in zip(weights, parts, strict=True):
        weight.grad = part.view_as(weight)


class Optimisers:
    """The default model is scaled for momentum. An encoder's layers always take Adam."""

    def __init__(self, recommender: Recommender, settings: Settings, learning_rate: float) -> None:
        news = recommender.news
        layers = set(news.upper.parameters()) if news.upper else set()
        own = [*trainable(recommender.user), *(w for w in trainable(news) if w not in layers)]
        self._all: list[torch.optim.Optimizer] = [
            torch.optim.Adam(own, learning_rate, fused=True)
            if settings.optimiser == "adam"
            else torch.optim.SGD(own, learning_rate, settings.momentum)
        ]
        if news.upper is not None:
            self._all.append(
                torch.optim.Adam(
                    news.upper.parameters(), settings.encoder_learning_rate, fused=True
                )
            )

    def state(self) -> dict[str, torch.Tensor]:
        return {
            f"optimiser.{i}.{weight}.{name}": value
            for i, optimiser in enumerate(self._all)
            for weight, values in optimiser.state_dict()["state"].items()
            for name, value in values.items()
            if value is not None
        }

    def restore(self, recommender: Recommender, tensors: dict[str, torch.Tensor]) -> None:
        """Load the weights, and the state that goes with them."""
        recommender.load_state_dict({name: tensors[name] for name in recommender.state_dict()})
        for i, optimiser in enumerate(self._all):
            saved = optimiser.state_dict()
            for key, value in tensors.items():
                if key.startswith(f"optimiser.{i}."):
                    weight, name = key.split(".")[2:]
                    saved["state"].setdefault(int(weight), {})[name] = value
            optimiser.load_state_dict(saved)

    def step(self, share: float) -> None:
        """Take this share of a full step."""
        for optimiser in self._all:
            optimiser.param_groups[0]["lr"] = share * optimiser.defaults["lr"]
            optimiser.step()
