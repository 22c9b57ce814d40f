"""The optimisers that step a recommender's weights, and their state as named tensors."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from fednews.server.config.settings import Settings
from fednews.server.models.architecture import trainable
from fednews.server.recommending.recommender import Recommender

_DAMPING = "optimiser.damping"


def set_gradients(weights: Sequence[Tensor], gradient: Tensor) -> None:
    """Give each weight its part of one flat gradient."""
    if not weights:
        return
    parts = gradient.to(weights[0]).split([weight.numel() for weight in weights])
    for weight, part in zip(weights, parts, strict=True):
        weight.grad = part.view_as(weight)


class Optimiser(Protocol):
    """Whatever steps a recommender's weights down the gradients that they hold."""

    def step(self, share: float, damping: float = 1.0) -> None:
        """Take one step, of this share of the learning rate over `damping`."""

    def state(self) -> dict[str, Tensor]:
        """Return the tensors to save, whose names start with `optimiser.`."""

    def restore(self, recommender: Recommender, tensors: dict[str, Tensor]) -> None:
        """Load the recommender's weights, and the `state` that was saved with them."""


class Optimisers:
    """One optimiser for a model's own weights, and another for any trained encoder layers.

    The first is SGD with momentum or Adam, as the settings say. The second is always Adam.
    With `layers_alike`, the first steps the encoder's layers too.
    """

    def __init__(
        self,
        recommender: Recommender,
        settings: Settings,
        learning_rate: float,
        layers_alike: bool = False,
    ) -> None:
        news = recommender.news
        upper = None if layers_alike else news.upper
        layers = set() if upper is None else set(upper.parameters())
        own = trainable(recommender.user)
        own += [weight for weight in trainable(news) if weight not in layers]

        self._optimisers: list[torch.optim.Optimizer] = []
        if settings.optimiser == "adam":
            self._optimisers.append(_adam(own, learning_rate))
        else:
            self._optimisers.append(_sgd(own, learning_rate, settings.momentum))
        if upper is not None:
            self._optimisers.append(_adam(upper.parameters(), settings.encoder_learning_rate))
        self._damping: float | None = None  # of the last step

    def step(self, share: float, damping: float = 1.0) -> None:
        """Step the weights that have a gradient, at this share of the full learning rates.

        `damping` shrinks the step of a noisy gradient, and also all that momentum later adds of it.
        """
        # Momentum is stored undamped. So without this, one thin round's noise would be applied at
        # full size in the next round that is well attended.
        rescaling = damping / (self._damping or damping)
        self._damping = damping
        for optimiser in self._optimisers:
            for values in optimiser.state.values():
                if "momentum_buffer" in values:
                    values["momentum_buffer"] *= rescaling
            for group in optimiser.param_groups:
                group["lr"] = share / damping * optimiser.defaults["lr"]
            optimiser.step()

    def state(self) -> dict[str, Tensor]:
        """Return the tensors to save, named `optimiser.<its number>.<a weight's place>.<name>`."""
        tensors = {
            f"optimiser.{number}.{place}.{name}": value
            for number, optimiser in enumerate(self._optimisers)
            for place, values in optimiser.state_dict()["state"].items()
            for name, value in values.items()
        }
        if self._damping:
            tensors[_DAMPING] = torch.tensor(self._damping, dtype=torch.float64)
        return tensors

    def restore(self, recommender: Recommender, tensors: dict[str, Tensor]) -> None:
        """Load the recommender's weights, and the `state` that was saved with them."""
        recommender.load_state_dict({name: tensors[name] for name in recommender.state_dict()})
        for number, optimiser in enumerate(self._optimisers):
            _load_state(optimiser, tensors, prefix=f"optimiser.{number}.")
        self._damping = float(tensors[_DAMPING]) if _DAMPING in tensors else None


# The weights are given as a group because a group may be empty, and a plain list may not.
def _sgd(weights: Iterable[nn.Parameter], learning_rate: float, momentum: float) -> torch.optim.SGD:
    return torch.optim.SGD([{"params": weights}], lr=learning_rate, momentum=momentum)


def _adam(weights: Iterable[nn.Parameter], learning_rate: float) -> torch.optim.Adam:
    return torch.optim.Adam([{"params": weights}], lr=learning_rate, fused=True)


def _load_state(optimiser: torch.optim.Optimizer, tensors: dict[str, Tensor], prefix: str) -> None:
    """Give an optimiser copies of its saved tensors, but none that another kind of it left."""
    is_adam = isinstance(optimiser, torch.optim.Adam)
    names = ("step", "exp_avg", "exp_avg_sq") if is_adam else ("momentum_buffer",)
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        if key.startswith(prefix):
            place, name = key.removeprefix(prefix).split(".")
            if name in names:
                state[int(place)][name] = value.clone()
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
