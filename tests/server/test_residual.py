"""Models that start at the floor, and the presets of a user's own."""

from pathlib import Path

import numpy as np
import pytest
import torch

from fednews.server.config.presets import DEFAULT_MODELS, MODELS
from fednews.server.models import Architecture
from fednews.server.models.architecture import trainable
from fednews.server.models.nrms import NrmsUserEncoder
from fednews.server.recommending.recommender import seeded
from fednews.server.training import learner
from fednews.shared.errors import InputError
from fednews.shared.progress import silent
from fednews.simulations import Config, evaluate, simulate
from fednews.simulations.devices.own_draws import DropoutKeys, dropping_by_reader
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.evaluation import encode_for_scoring
from fednews.simulations.mind import read_split
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.fitting import floor_of, untrained
from fednews.simulations.training.server_side import flatten
from scenes import CPU, Scene, exact

EXAMPLE = f"{Path(__file__).parents[2]}/examples/own_model.py:MODEL"
SMALL = {"max_history": 6, "max_impressions": 3, "encoder_layers": 0, "residual": True}


@pytest.fixture(scope="module")
def log(small_data):
    return read_split(small_data / "dev")


@pytest.mark.parametrize("model", [*sorted(MODELS.keys() - DEFAULT_MODELS), EXAMPLE])
def test_untrained_a_residual_scores_as_the_floor_does(log, encoder, model):
    recommender, _ = untrained(log.articles, exact(encoder, model=model, **SMALL), CPU)
    found, expected = (
        score(each, encode_for_scoring(each, log, silent), log)
        for each in (recommender, floor_of(recommender))
    )
    # Under npa the vectors are not rounded to bytes.
    np.testing.assert_allclose(found, expected, atol=0.02 if model == "npa" else 1e-4)


@pytest.mark.parametrize("method", ["private", "central", "fedavg", "efficient-fedrec"])
def test_a_residual_trains_and_is_read_back(small_data, encoder, tmp_path, method):
    own = {"private": {"min_cohort": 10, "epsilon": 50}, "efficient-fedrec": {"group_size": 9}}
    length = {"epochs": 1} if method == "central" else {"rounds": 2}
    config = exact(
        encoder,
        model="nrms",
        method=method,
        learning_rate=0.3,
        seed=0,
        **SMALL,
        **own.get(method, {}),
        **length,
    )
    report = simulate(small_data, tmp_path, config)
    assert report["metrics"]["auc"] != report["floor"]["auc"]
    assert evaluate(tmp_path, small_data / "dev")["auc"] == pytest.approx(report["metrics"]["auc"])


def test_a_model_of_ones_own_takes_the_default_preset_and_then_its_own():
    assert Config(model=EXAMPLE).model_dump(exclude={"model"}) == Config().model_dump(
        exclude={"model"}
    )
    mine = Architecture(None, NrmsUserEncoder, preset={"residual": True, "max_history": 9})
    assert (Config(model=mine).residual, Config(model=mine).max_history) == (True, 9)
    assert Config(model=mine, max_history=5).max_history == 5
    with pytest.raises(InputError, match="epsilon, which no model may set"):
        Config.resolve(model=Architecture(None, NrmsUserEncoder, preset={"epsilon": 100}))


def test_a_part_of_the_catalogue_gives_nearly_the_gradient_of_all(data, encoder, monkeypatch):
    log = read_split(data / "train")
    gradients = []
    for most in (len(log.articles), len(log.articles) // 3):
        monkeypatch.setattr(learner, "MAX_FITTED_ARTICLES", most)
        scene = Scene.of(log, exact(encoder, model="gru", max_history=6, layer_dropout=0))
        total = scene.clients().clipped_sum(scene.learner.device_weights(), scene.everyone, 1.0)
        scene.learner.backpropagate(torch.from_numpy(total))
        gradients.append(flatten([weight.grad for weight in trainable(scene.recommender.news)]))
    whole, part = gradients
    assert 0 < np.linalg.norm(whole - part) < 0.2 * np.linalg.norm(whole)


def test_dropout_is_each_readers_own_and_has_the_rate_that_was_asked(log, encoder):
    config = exact(encoder, model="nrms", max_history=6, method="central-dp")
    recommender, encoded = untrained(log.articles, config, CPU)
    clients = VirtualClients.on_whole_model(log, recommender, encoded, config)
    weights, readers = flatten(trainable(recommender)), np.arange(log.readers)
    with seeded(1, CPU.device):
        together = clients.vectors(weights, readers)
        again = clients.vectors(weights, readers)
    with seeded(2, CPU.device):
        clients.vectors(weights, readers[:1])
    with seeded(1, CPU.device):
        alone = np.concatenate([clients.vectors(weights, readers[[each]]) for each in readers])
    np.testing.assert_allclose(alone, together, atol=1e-4)
    assert np.abs(again - together).max() > 0.01

    layer = torch.nn.Dropout(0.2)
    with dropping_by_reader([layer], DropoutKeys(40).next(np.arange(40))):
        outputs = torch.cat([layer(torch.ones(40, 5, 500)) for _ in range(2)]).flatten(0, 1)
    assert outputs.unique().tolist() == [0, 1.25]
    assert float(outputs.mean()) == pytest.approx(1, abs=0.005)
    for masks in (outputs, outputs.T):
        assert float((masks.corrcoef() - torch.eye(len(masks))).abs().max()) < 0.3
