"""How the weights are stepped."""

import torch

from fednews.server.recommender import Recommender
from fednews.server.settings import Settings


class Optimisers:
    """Momentum for the user model and the head, which are scaled for it. Adam for the encoder."""

    def __init__(self, recommender: Recommender, settings: Settings, learning_rate: float) -> None:
        news = recommender.news
        scaled = [*recommender.user.parameters(), news.head.weight]
        self._all: list[torch.optim.Optimizer] = [
            torch.optim.SGD(scaled, learning_rate, settings.momentum)
        ]
        if news.upper is not None:
            self._all.append(
                torch.optim.Adam(news.upper.parameters(), settings.encoder_learning_rate)
            )

    def state(self) -> dict[str, torch.Tensor]:
        return {
            f"optimiser.{i}.{weight}.{name}": value
            for i, optimiser in enumerate(self._all)
            for weight, values in optimiser.state_dict()["state"].items()
            for name, value in values.items()
            if value is not None
        }

    def load_state(self, tensors: dict[str, torch.Tensor]) -> None:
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
