"""FedAvg, FedProx and FedAdam, against plain descent and against Flower's own strategies."""

from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from flwr.supercore.task_identity import TaskIdentity

from fednews.server.models.architecture import trainable
from fednews.server.recommending.device_model import click_losses
from fednews.server.recommending.end_to_end import pooled_scores
from fednews.shared.errors import InputError
from fednews.shared.protocol.rounds import Query
from fednews.simulations.config import Config
from fednews.simulations.devices.examples import Examples
from fednews.simulations.flower.strategies import USABLE
from fednews.simulations.mind import read_split
from fednews.simulations.simulation import simulate
from fednews.simulations.training.server_side import flatten
from scenes import CPU, emptied, exact, started, trained_weights

SMALL = {"max_history": 6, "max_impressions": 3, "layer_dropout": 0, "seed": 0, "sample_rate": 1}
UNBATCHED = f"{Path(__file__).parents[2]}/examples/own_news_encoder.py:MODEL"


@pytest.fixture(scope="module")
def log(small_data):
    return emptied(read_split(small_data / "train"), reader=3)


@pytest.fixture
def begin(log, encoder):
    return lambda **options: started(log, exact(encoder, **{"method": "fedavg"} | SMALL | options))


@pytest.fixture
def flower_round(monkeypatch):
    """Return one round of a real strategy, in which each node replies with one reader's model."""
    for name in ("task_id", "run_id", "node_id"):
        monkeypatch.setattr(TaskIdentity, f"_{name}", 1)

    def run(strategy, number, weights, models, samples):
        grid = type("Grid", (), {"get_node_ids": lambda _: range(1, len(models) + 1)})()
        start = ArrayRecord({"all": Array(weights)})
        asked = strategy.configure_train(number, start, ConfigRecord(), grid)
        replies = []
        for message, model, count in zip(asked, models, samples, strict=True):
            metrics = MetricRecord({"num-examples": int(count)})
            content = RecordDict({"arrays": ArrayRecord({"all": Array(model)}), "metrics": metrics})
            replies.append(Message(content, reply_to=message))
        return strategy.aggregate_train(number, replies)[0]["all"].numpy()

    return run


def descended(server, log, readers, steps, rate, batch_size=None, proximal=0.0):
    """Return the weights after torch's own SGD on these readers' pooled impressions."""
    recommender, config = server.recommender.copy(), server.config
    examples = Examples.cut(
        log, log.articles.ids, config.shape, CPU.device, recommender.architecture
    )
    rows = examples.by_reader
    samples = torch.cat([rows.padded(torch.tensor([r]), int(rows.lengths[r]))[0] for r in readers])
    weights = trainable(recommender)
    start = [weight.detach().clone() for weight in weights]
    optimiser = torch.optim.SGD(weights, rate)
    for chosen in steps * samples.split(batch_size or len(samples)):
        batch = examples.pooled(chosen)
        scores = pooled_scores(recommender, server.encoded, batch)
        pull = sum((now - then).square().sum() for now, then in zip(weights, start, strict=True))
        optimiser.zero_grad()
        (click_losses(scores, batch, config.loss).mean() + proximal / 2 * pull).backward()
        optimiser.step()
    return flatten(weights)


def clients_models(server, number, **training):
    query = Query(number, "update", server.length + 1, server.weights())
    clients = server.transport.simulated.client_side
    parts = list(clients.local_updates(query, np.arange(server.readers), **training))
    readers, moved = (np.concatenate(each) for each in zip(*parts, strict=True))
    return readers, query.weights + moved, clients.samples(readers)


def assert_same_move(found, expected, start):
    assert np.linalg.norm(found - expected) <= 2e-3 * np.linalg.norm(expected - start)


@pytest.mark.parametrize("options", [{}, {"model": "nrms"}, {"model": "plm-nr"}])
def test_one_full_step_is_central_gradient_descent(begin, log, options):
    method, server = begin(local_epochs=1, local_learning_rate=0.3, **options)
    start = server.weights()
    expected = descended(server, log, range(log.readers), steps=1, rate=0.3)
    assert method.server_step(server, 0) == log.readers
    assert_same_move(server.weights(), expected, start)


@pytest.mark.parametrize("model", ["timely", "nrms", UNBATCHED], ids=lambda name: name[-6:])
def test_each_client_of_a_batch_descends_as_if_alone(begin, log, model):
    _, server = begin(model=model)
    training = {"epochs": 2, "learning_rate": 0.05, "batch_size": 2, "proximal": 3.0}
    readers, models, samples = clients_models(server, 0, **training)
    assert 3 not in readers
    assert samples.max() == 3
    for place in [0, 1, len(readers) - 2, len(readers) - 1]:
        expected = descended(server, log, [readers[place]], 2, 0.05, batch_size=2, proximal=3.0)
        assert_same_move(models[place], expected, server.weights())


@pytest.mark.parametrize("name", [None, *USABLE])
def test_the_server_steps_as_flowers_strategy_does_on_every_clients_model(
    begin, flower_round, name
):
    method, server = begin(strategy=name, local_epochs=2, local_learning_rate=0.1)
    strategy = getattr(flower, name or "FedAvg")(
        **{"FedAvgM": {"server_momentum": 0.9}}.get(name, {})
    )
    for number in range(3):
        start = server.weights()
        _, models, samples = clients_models(server, number, epochs=2, learning_rate=0.1)
        expected = flower_round(strategy, number + 1, start, models, samples)
        method.server_step(server, number)
        assert_same_move(server.weights(), expected, start)


def test_fedadam_is_flowers_but_for_the_correction_of_bias_that_flower_adds(begin, flower_round):
    method, server = begin(method="fedadam", learning_rate=0.1, local_learning_rate=0.1)
    strategy = flower.FedAdam(eta=0.1)
    for number in range(3):
        start = server.weights()
        _, models, samples = clients_models(server, number, epochs=2, learning_rate=0.1)
        moved = flower_round(strategy, number + 1, start, models, samples) - start
        correction = np.sqrt(1 - 0.99 ** (number + 2)) / (1 - 0.9 ** (number + 2))
        method.server_step(server, number)
        assert_same_move(server.weights(), start + moved / correction, start)


def test_fedavg_drops_stragglers_and_fedprox_takes_their_unfinished_work(begin, log):
    heard, moves = {}, {}
    for name, stragglers in [("fedavg", 0.5), ("fedprox", 0.5), ("fedprox", 0)]:
        method, server = begin(
            method=name, stragglers=stragglers, local_epochs=8, local_learning_rate=1e-3
        )
        start = server.weights()
        heard[name] = method.server_step(server, 0)
        moves[name, stragglers] = np.linalg.norm(server.weights() - start)
    assert heard == {"fedavg": log.readers // 2, "fedprox": log.readers}
    assert 0.55 < moves["fedprox", 0.5] / moves["fedprox", 0] < 0.95


def test_a_strategy_steps_a_private_run_at_no_cost_in_epsilon(data, encoder, tmp_path):
    options = {"seed": 0, "trending_share": 0}
    plain = simulate(data, tmp_path / "plain", exact(encoder, momentum=0, **options))
    averaged = simulate(data, tmp_path / "flower", exact(encoder, strategy="fedavg", **options))
    assert averaged["privacy"] == plain["privacy"]
    weights = [trained_weights(tmp_path / name) for name in ("plain", "flower")]
    np.testing.assert_allclose(*weights, atol=1e-5)


@pytest.mark.parametrize(
    "strategy", ["FedYogi", flower.FedAvgM(server_momentum=0.9)], ids=["by name", "as an object"]
)
def test_a_strategy_goes_on_from_a_checkpoint_as_if_never_stopped(begin, strategy):
    method, server = begin(strategy=strategy)
    method.server_step(server, 0)
    resumed_method, resumed = begin(strategy=strategy)
    resumed.restore({name: tensor.clone() for name, tensor in server.tensors().items()})
    method.server_step(server, 1)
    resumed_method.server_step(resumed, 1)
    np.testing.assert_allclose(resumed.weights(), server.weights(), atol=1e-7)


class Largest(flower.FedAvg):
    def aggregate_train(self, server_round, replies):
        records = [reply.content["arrays"] for reply in replies]
        return max(records, key=lambda record: record.to_numpy_ndarrays()[0].sum()), None


@pytest.mark.parametrize(
    ("strategy", "cause"),
    [
        *((name, "each client's update") for name in ("FedMedian", "Krum", "Bulyan", Largest)),
        ("FedTrimmedAvg", "each client's update"),
        ("QFedAvg", "each client's loss"),
        ("FedProx", "use the method fedprox"),
        ("FedXgbBagging", "decision trees"),
        ("DifferentialPrivacyServerSideFixedClipping", "central-dp"),
        ("FedAdamm", "give one of FedAvg"),
    ],
)
def test_a_strategy_that_needs_more_than_the_sum_is_refused(tmp_path, strategy, cause):
    with pytest.raises(InputError, match=cause):
        simulate(tmp_path, tmp_path / "run", Config(method="fedavg", strategy=strategy))
