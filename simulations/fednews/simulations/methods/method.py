"""What the round loop needs of a method, and what a method needs of a transport."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.optimisers import Optimisers
from fednews.shared.protocol.rounds import PlainSum, Task, Transport
from fednews.simulations.methods.settings import MethodSettings

NO_PRIVACY = dict.fromkeys(["epsilon", "delta", "noise_multiplier", "max_participations"])


class SimulatedTransport(Transport, Protocol):
    """Only simulated devices answer a Task: real ones send nothing without masks and noise."""

    @property
    def masked(self) -> bool: ...

    def share(self, recommender: Recommender, encoded: Encoded) -> None:
        """Give clients the model's fixed parts. Its weights come with each task."""

    def gather(self, task: Task) -> PlainSum: ...


class RemoteTransport(SimulatedTransport, Protocol):
    def replaying(self, recommender: Recommender) -> Transport:
        """Return a way to the scored split's readers, who have this finished model."""


class Method:
    # Where a round spends a budget, it must be on disk before it is run.
    saves_every_round = True

    def __init__(
        self,
        recommender: Recommender,
        encoded: Encoded,
        settings: MethodSettings,
        transport: SimulatedTransport,
    ) -> None:
        self.recommender, self.encoded = recommender, encoded
        self.settings, self.transport, self.rounds = settings, transport, settings.rounds

    @cached_property
    def optimisers(self) -> Optimisers:
        return Optimisers(self.recommender, self.settings, self.settings.learning_rate)

    def publish(self) -> None:
        self.transport.share(self.recommender, self.encoded)

    def prepare(self, number: int) -> Callable[[], int]:
        """Return what runs the round, steps the model, and says how many devices took part."""
        raise NotImplementedError

    def privacy(self) -> dict[str, Any]:
        raise NotImplementedError

    def traffic(self) -> tuple[int, int]:
        """Return a client's bytes in a round, down and up, and those that it fetches once."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        return self.recommender.state_dict() | self.optimisers.state()

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        self.optimisers.restore(self.recommender, tensors)

    def sample(self, number: int, count: int) -> NDArray[np.int64]:
        """Draw a round's readers from a public generator: no privacy is claimed for it."""
        draws = np.random.default_rng([self.settings.seed or 0, number])
        return np.sort(draws.choice(self.transport.readers, count, replace=False))


def flatten(weights: Sequence[nn.Parameter]) -> NDArray[np.float32]:
    """Return the weights end to end. A user model may have none."""
    if not weights:
        return np.zeros(0, np.float32)
    return parameters_to_vector(weights).detach().cpu().numpy()
