"""A Flower `Strategy` as the server's step, if it needs no more than the sum of the updates."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Metadata, MetricRecord, RecordDict
from flwr.app.message import make_message
from flwr.serverapp import Grid
from flwr.serverapp import strategy as flower
from numpy.typing import NDArray
from torch import Tensor

from fednews.server.recommending.recommender import Recommender
from fednews.shared.configuration.plugins import is_address, load
from fednews.shared.errors import InputError

Model = dict[str, NDArray[np.float32]]  # each weight, by its name
USABLE = ("FedAvg", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad")
SERVER_MOMENTUM = 0.9
_EACH_UPDATE = "it needs each client's update, and the server gets only their sum"
_REFUSED: dict[type | tuple[type, ...], str] = {
    flower.FedProx: "its proximal term is the clients' work; use the method fedprox",
    (flower.FedMedian, flower.FedTrimmedAvg, flower.MultiKrum, flower.Bulyan): _EACH_UPDATE,
    flower.QFedAvg: "it needs each client's loss, and the server gets only a sum",
    (flower.FedXgbBagging, flower.FedXgbCyclic): "it joins decision trees, and not weights",
}
_STATE = "optimiser.strategy."


def find_strategy(name: str) -> flower.FedAvg:
    """Return a new copy of one of Flower's strategies, or of the one at `file.py:NAME`."""
    if is_address(name):
        found = load(name, "strategy")
    else:
        by_name = {each.lower(): getattr(flower, each) for each in flower.__all__}
        found = by_name.get(name.lower())
        if found is flower.FedAvgM:  # by default it has no momentum, and so would be FedAvg
            found = flower.FedAvgM(server_momentum=SERVER_MOMENTUM)
    kind = found if isinstance(found, type) else type(found)
    if not issubclass(kind, flower.Strategy):
        raise InputError(f"strategy is {name!r}: give one of {', '.join(USABLE)}, or file.py:NAME")
    refusal = f"the strategy {kind.__name__} cannot be the server's step"
    for refused, reason in _REFUSED.items():
        if issubclass(kind, refused):
            raise InputError(f"{refusal}: {reason}")
    if not issubclass(kind, flower.FedAvg):
        raise InputError(
            f"{refusal}: it is no subclass of FedAvg. For clipping and noise, choose a method "
            "such as central-dp, which accounts for them"
        )
    try:
        strategy = kind() if found is kind else cast(flower.FedAvg, copy.deepcopy(found))
        strategy.fraction_train = 0.0  # so that it asks no nodes: the method chooses the readers
        is_usable = _needs_only_the_sum(strategy)
    except Exception as error:  # the user's code may fail in any way
        raise InputError(f"{refusal}: on a trial round it raised {error!r}") from error
    if not is_usable:
        raise InputError(f"{refusal}: {_EACH_UPDATE}")
    return strategy


class StrategyOptimiser:
    """Hands a strategy one reply, which is the clients' mean model, and takes what it returns.

    That model is the weights less the learning rate times the method's gradient.
    """

    def __init__(self, recommender: Recommender, name: str, learning_rate: float) -> None:
        self._weights = {n: w for n, w in recommender.named_parameters() if w.requires_grad}
        self._strategy = find_strategy(name)
        self._learning_rate = learning_rate
        self._steps = 0

    @torch.no_grad()
    def step(self, share: float, damping: float = 1.0) -> None:
        """Take one step, with the clients' update scaled by `share` over `damping`."""
        rate = self._learning_rate * share / damping
        present = {}
        mean = {}
        for name, weight in self._weights.items():
            present[name] = weight.detach().cpu().numpy()
            moved = weight if weight.grad is None else weight - rate * weight.grad
            mean[name] = moved.detach().cpu().numpy()
        self._steps += 1
        for name, values in _aggregate(self._strategy, self._steps, present, [mean]).items():
            self._weights[name].copy_(torch.tensor(values))

    def state(self) -> dict[str, Tensor]:
        """Return the strategy's numbers and arrays, also those in a list or a dict."""
        tensors = {f"{_STATE}steps": torch.tensor(self._steps)}
        for attribute, value in vars(self._strategy).items():
            if isinstance(value, dict):
                parts = {f"dict.{key}": part for key, part in value.items()}
            elif isinstance(value, list):
                parts = {f"list.{place:06}": part for place, part in enumerate(value)}
            else:
                parts = {"value.": value}
            for key, part in parts.items():
                if isinstance(part, np.ndarray | np.number | int | float):
                    tensors[f"{_STATE}{attribute}.{key}"] = torch.from_numpy(np.array(part))
        return tensors

    def restore(self, recommender: Recommender, tensors: dict[str, Tensor]) -> None:
        """Load the recommender's weights, and the `state` that was saved with them."""
        recommender.load_state_dict({name: tensors[name] for name in recommender.state_dict()})
        saved = {n.removeprefix(_STATE): t for n, t in tensors.items() if n.startswith(_STATE)}
        self._steps = int(saved.pop("steps"))
        attributes: dict[str, Any] = {}
        for name, tensor in sorted(saved.items()):
            attribute, kind, key = name.split(".", 2)
            part = tensor.numpy().copy() if tensor.dim() else tensor.item()
            if kind == "dict":
                attributes.setdefault(attribute, {})[key] = part
            elif kind == "list":
                attributes.setdefault(attribute, []).append(part)
            else:
                attributes[attribute] = part
        vars(self._strategy).update(attributes)


def _needs_only_the_sum(strategy: flower.FedAvg) -> bool:
    """Try copies of it on ten lopsided models and on their mean, and see if the two agree."""
    models = np.random.default_rng(0).exponential(size=(10, 8)).astype(np.float32)
    start = {"weights": np.ones(8, np.float32)}
    of_each = _aggregate(copy.deepcopy(strategy), 1, start, [{"weights": m} for m in models])
    of_mean = _aggregate(copy.deepcopy(strategy), 1, start, [{"weights": models.mean(0)}])
    return np.allclose(of_each["weights"], of_mean["weights"], atol=1e-4)


def _aggregate(strategy: flower.FedAvg, number: int, present: Model, models: list[Model]) -> Model:
    """Run the server's half of one of Flower's rounds, on replies that hold these models."""
    replies = []
    for node, model in enumerate(models, 1):
        weighting = MetricRecord({strategy.weighted_by_key: 1})
        content = RecordDict({strategy.arrayrecord_key: _record(model), "metrics": weighting})
        metadata = Metadata(0, "", node, 0, "", "", created_at=0, ttl=1, message_type="train")
        # Flower's other ways to make a message need a running app.
        replies.append(make_message(metadata, content))
    with _quietly():
        strategy.configure_train(number, _record(present), ConfigRecord(), cast(Grid, None))
        arrays, _ = strategy.aggregate_train(number, replies)
    return present if arrays is None else {name: array.numpy() for name, array in arrays.items()}


def _record(model: Model) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in model.items()})


@contextmanager
def _quietly() -> Iterator[None]:
    """Flower would log that it got one result, which says nothing of the round's readers."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
