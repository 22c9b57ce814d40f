"""What a method of training is: the interface that the built-in ones and users' own share."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fednews.server.config.bounds import Positive
from fednews.server.config.privacy import COHORT_OPTIONS, TOLERANCE_OPTIONS
from fednews.shared.configuration.options import Options, pairs_in
from fednews.shared.errors import InputError
from fednews.shared.protocol.rounds import Query

if TYPE_CHECKING:
    from fednews.server.recommending.news_model import Encoded
    from fednews.server.recommending.recommender import Recommender
    from fednews.shared.progress import Progress
    from fednews.simulations.config import Config
    from fednews.simulations.devices.client_side import ClientSide
    from fednews.simulations.log import Log
    from fednews.simulations.training.server_side import ServerSide

Readers = NDArray[np.int64]  # places on the roster
Total = NDArray[np.floating]  # the sum of their vectors
AfterEpoch = Callable[[int, int], None]  # takes the epochs that are done, and their whole number
# The options that any method may read, but not all do. A method lists its own in `reads`.
NOISE_OPTIONS = ("epsilon", "delta", "clip")
SHARED_OPTIONS = (
    *NOISE_OPTIONS,
    *COHORT_OPTIONS,
    *TOLERANCE_OPTIONS,
    "aggregation",
    "rounds",
    "max_participations",
)


class MethodOptions(Options):
    """The base of the options that a method declares for itself."""

    owner = "Method"


class SamplingOptions(MethodOptions):
    """The option of methods that ask a share of the readers in each round."""

    sample_rate: float = Field(
        0.2, gt=0, le=1, description="The share of readers that one round samples."
    )


class LocalStepOptions(SamplingOptions):
    """The options of such methods, if their clients take steps of their own."""

    local_learning_rate: Positive = Field(
        0.1, description="The size of each step that a client takes on its own impressions."
    )


OwnOptions = TypeVar("OwnOptions", bound=MethodOptions)


@dataclass(frozen=True)
class Trust:
    """What a method asks its readers to accept, in the words that the report shows."""

    trusts: str
    server_sees: str


@dataclass(frozen=True)
class Supports:
    """What a method can be used with. Anything else is refused before a run begins."""

    # Whether it trains on simulated devices. If not, it gets the pooled log in `train_pooled`.
    clients: bool = True
    # Whether devices add noise by the Plan, and charge it to their own ledgers. Only then can it
    # run on real nodes, be audited, and give trending an ε.
    device_budgets: bool = False
    local_noise: bool = False  # each device adds all of that noise, and not its cohort's share
    masks: bool = False  # secure aggregation
    trending: bool = False
    personal_news: bool = True  # models whose news vectors depend on the reader
    growing_rounds: bool = False  # on a large log, more rounds of fewer readers each
    partial_work: bool = False  # stragglers are heard, with the steps that they finished


@dataclass(frozen=True)
class PrivacyStatement:
    """What a run guarantees each reader. With no ε, it guarantees nothing."""

    epsilon: float | None = None
    delta: float | None = None
    noise_multiplier: float | None = None
    max_participations: int | None = None  # the most rounds that one reader joined
    revealed: str | None = None  # what is learnt outside the guarantee, in a sentence
    conditional_on: str | None = None  # what was read off the logs, and treated as public
    details: Mapping[str, Any] = field(default_factory=dict)  # any further figures, by name

    def __post_init__(self) -> None:
        if self.epsilon is not None and not (0 <= self.epsilon < math.inf):
            raise InputError(f"a method stated an epsilon of {self.epsilon}; for none, give None")
        if (self.epsilon is None) != (self.delta is None):
            raise InputError("a method must state both epsilon and delta, or neither")

    def as_json(self) -> dict[str, Any]:
        """Return the object that run.json has under `privacy`."""
        figures = {
            "epsilon": self.epsilon,
            "delta": self.delta,
            "noise_multiplier": self.noise_multiplier,
            "max_participations": self.max_participations,
        }
        sentences = {"revealed": self.revealed, "conditional_on": self.conditional_on}
        return {**self.details, **figures, **{key: text for key, text in sentences.items() if text}}


@dataclass(frozen=True)
class Traffic:
    """The bytes that one client sends and receives."""

    bytes_per_round: int
    bytes_once: int = 0  # fetched before the rounds, such as the catalogue


class Method:
    """A way to train a recommender. Subclass it, and name the class as `--method file.py:NAME`.

    The server and the clients each get an instance of their own, possibly on other machines. All
    that passes between them is the server's Query, and the sum of the clients' answers.
    """

    name: ClassVar[str]  # in results and reports; the class's name, if it sets none
    summary: ClassVar[str] = ""  # a sentence for reports; its docstring's first, if it sets none
    trust: ClassVar[Trust] = Trust(trusts="Not stated", server_sees="Not stated")
    supports: ClassVar[Supports] = Supports()
    options: ClassVar[type[MethodOptions]] = MethodOptions  # those that it declares
    reads: ClassVar[tuple[str, ...]] = ("rounds",)  # of SHARED_OPTIONS and other methods' options
    # Its defaults for any option, and those that override them for one model.
    preset: ClassVar[Mapping[str, Any]] = {}
    preset_by_model: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # Giving any of these fixes how long it trains, and so turns `grow` off.
    length_options: ClassVar[tuple[str, ...]] = ("rounds", "max_participations")
    # A round that spends a budget must be on disk before it runs. Others are saved each minute.
    saves_every_round: ClassVar[bool] = True
    # Whether its gradient is a difference of models, which encoder layers must follow too.
    averages_models: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "summary" not in vars(cls):
            cls.summary = " ".join((cls.__doc__ or "").strip().split("\n\n")[0].split())

    def __init__(self, config: Config) -> None:
        self.config = config

    def own(self, options: type[OwnOptions]) -> OwnOptions:
        """Return the values of the options that the method declares."""
        inherited = self.config.model_dump(include=set(options.model_fields))
        return options(**inherited, **pairs_in(self.config.method_options))

    @classmethod
    def unread(cls, config: Config) -> dict[str, str]:
        """Return the options that it reads only under other settings than these, each with why."""
        return {}

    def check(self, readers: int) -> None:
        """Refuse a roster of this size if it cannot be trained on, before articles are encoded."""

    def start(self, server: ServerSide) -> None:
        """Prepare the server, and give the clients what they need before the first round."""
        server.share_model()

    def wait_for_round(self, server: ServerSide, number: int) -> None:
        """Return once the round is worth its charge. Simulated clients are always there."""

    def server_step(self, server: ServerSide, number: int) -> int:
        """Run a round: ask the clients, and step the model. Return how many readers took part.

        That count is published. Return 0 if the round was abandoned.
        """
        raise InputError(f"the method {self.name} has no server_step")

    def client_step(
        self, clients: ClientSide, query: Query, readers: Readers, draws: np.random.Generator
    ) -> Total:
        """Return the sum of what these readers send for a query, as `query.length` values.

        A round's readers may come in several calls, and one of those may have no readers.
        """
        raise InputError(f"the method {self.name} has no client_step")

    def train_pooled(
        self,
        recommender: Recommender,
        encoded: Encoded,
        log: Log,
        progress: Progress,
        after_epoch: AfterEpoch,
    ) -> int:
        """For a method with no clients: train in place on the whole log, and return the epochs.

        For a learning curve, call `after_epoch` whenever the model is ready to be scored.
        """
        raise InputError(f"the method {self.name} has no train_pooled")

    def privacy(self, server: ServerSide) -> PrivacyStatement:
        """Return what the finished run guarantees. By default, that is nothing."""
        return PrivacyStatement()

    def epsilon_after(self, server: ServerSide, rounds: int) -> float | None:
        """Return the ε of the first rounds, for a learning curve, or None if it is not known."""
        return self.privacy(server).epsilon if rounds == self.config.rounds else None

    def traffic(self, server: ServerSide) -> Traffic:
        """Return a client's bytes. By default, it gets all the weights and sends as many back."""
        return Traffic(bytes_per_round=8 * server.length)

    def advice(self) -> str:
        """Say what to change if every round was abandoned."""
        config = self.config
        for name in ("dropout_rate", "stragglers"):
            if getattr(config, name) and self.supports.masks:
                return (
                    f"With {name} at {getattr(config, name):g}, raise tolerated_dropouts well "
                    f"above that; it is {config.tolerated_dropouts:g}"
                )
        if config.attendance != "always":
            return "With attendance from the log, too few were online in each round; lower rounds"
        if self.supports.masks:
            return "Raise tolerated_dropouts, or stage_timeout if real nodes were late"
        return f"The server_step of {self.name} returned 0 each time"
