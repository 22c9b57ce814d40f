"""The default model's use of articles' ages, and servers that change to it or from it."""

import shutil
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import torch

import freshness
from fednews.client.feed.onnx_graph import OnnxGraph
from fednews.server.recommending.recommender import WEIGHTS, Recommender
from fednews.server.service import articles
from fednews.server.service.publishing.trainer import Trainer
from fednews.server.service.rounds.schedule import Slot, begin_cohort, end_cohort
from fednews.server.service.state import stored_settings
from fednews.server.service.versions import Version, roll_back
from fednews.server.training.pooled_sum import PooledSum
from fednews.shared.gateway.bundle import Article
from fednews.shared.progress import silent
from fednews.simulations.config import Config
from fednews.simulations.mind import read_split
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.fitting import floor_of, untrained
from gateway_scenes import device, graph_of
from local_gateway import serving
from scenes import CPU, exact


def trainer_of(state, start_from=None, **options):
    with state.database.reading() as db:
        settings = stored_settings(db).model_copy(update=options)
    return Trainer(state, settings, start_from, encoder=None, progress=silent)


def published(state):
    """The published version, and its weights."""
    with state.database.reading() as db:
        version = Version.current(db)
    return version, Recommender.load(state.model(version.number), "cpu")


def test_an_untrained_server_gives_fresh_feeds_that_follow_tastes(data, encoder, tmp_path):
    sizes = {"readers": 8, "articles": 800, "per_day": 40}
    figures = freshness.measure(data / "train", tmp_path, encoder=encoder, **sizes)
    assert figures["default"]["last 48 hours"] > 0.7
    assert figures["without ages"]["last 48 hours"] < 0.3
    near = {name: each["similarity to the history"] for name, each in figures.items()}
    assert near["default"] > near["newest ten"] + 0.03


def test_the_prior_keeps_falling_and_the_floor_has_none(data, encoder):
    log = read_split(data / "train")
    log = log.select(np.arange(len(log)) == 0)
    recommender, encoded = untrained(log.articles, exact(encoder), CPU)
    floor = score(floor_of(recommender), encoded, log)
    priors = []
    for hours in (0, 24, 72, 24 * 7, 24 * 30):
        times = np.full(len(log.articles), log.seconds[0] - 3600.0 * hours)
        aged = replace(log, publication_times=times)
        assert np.array_equal(score(floor_of(recommender), encoded, aged), floor)
        priors.append(np.mean(score(recommender, encoded, aged) - floor))
    assert priors[0] == 0
    assert (np.diff(priors) < -0.02).all()


def test_an_sdk_that_gives_no_ages_gets_no_age_term_and_no_gradient_for_it(state):
    with serving(state.folder) as address, device(state, address) as client:
        client.sync()
        graphs = [graph_of(state, client, name) for name in ("score_graph", "update_graph")]
        model = client._current().model
        dim = client._current().catalogue.dim
    scorer, updater = map(OnnxGraph, graphs)
    by_age = slice(94, 100)
    draws = np.random.default_rng(0)
    weights = draws.normal(0, 0.1, len(model.weights)).astype(np.float32)

    def inputs(impressions, candidates):
        slots = impressions, model.shape.history + candidates
        return {
            "weights": weights,
            "codes": draws.integers(-9, 9, (*slots, dim), np.int8),
            "steps": np.full(slots, 0.02, np.float32),
            "appeal": np.zeros(slots, np.float32),
            "categories": np.zeros(slots, np.int32),
        }

    given = inputs(1, 250)
    ageless = scorer.run(given, 250)
    other_bias = weights.copy()
    other_bias[by_age] += 1
    assert ageless.all()
    assert np.array_equal(scorer.run(given | {"weights": other_bias}, 250), ageless)
    ages = np.tile(np.float32([-1, 500]), (1, 125))
    aged = scorer.run(given | {"ages": ages}, 250)
    assert np.array_equal(aged[::2], ageless[::2])
    assert (aged[1::2] < ageless[1::2] - 0.5).all()

    shape = model.shape.impressions, model.shape.candidates
    given = inputs(*shape) | {"clicked": np.eye(*shape, dtype=np.float32)}
    update = updater.run(given, len(weights) + 3)
    assert update.any()
    assert not update[by_age].any()
    ages = draws.integers(0, 48, shape).astype(np.float32)
    assert updater.run(given | {"ages": ages}, len(weights) + 3)[by_age].any()


def test_trends_are_weighed_against_scores_that_know_ages(state):
    now = datetime.fromtimestamp(time.time(), UTC)
    twins = [Article(f"{days}", "Rye", "food", "", now - timedelta(days)) for days in (0, 7)]
    articles.add(state, twins)
    with state.database.reading() as db:
        old, new = trainer_of(state).untrended_scores(db, ["7", "0"])
    assert new > old + 0.5


def test_a_server_changes_its_model_and_keeps_what_it_has_learnt(state):
    ageless = trainer_of(state, model="attentive")
    ageless.refit_if_due()
    first, _ = published(state)
    with state.database.reading() as db:
        slot = Slot.current(db, ageless.settings)
    cohort = begin_cohort(state, slot, first.number, [])
    total = np.random.default_rng(0).normal(size=len(first.weights) // 4 + 3)
    end_cohort(state, "cohorts", cohort, "summed", PooledSum(total, variance=0, devices=6))

    timely = trainer_of(state)
    timely.refit_if_due()  # the open round is closed first, so that its sum is not lost
    version, after = published(state)
    before = Recommender.load(state.model(version.number - 1), "cpu")
    assert (before.model, after.model) == ("attentive", "timely")
    assert (version.fit, version.steps) == (version.number, 1)
    assert before.news.head.weight.any()
    assert before.user.taste.weight.any()
    for name, weight in before.state_dict().items():
        assert torch.equal(weight, after.state_dict()[name])
    timely.refit_if_due()
    assert published(state)[0] == version

    roll_back(state, first.number)
    timely.refit_if_due()
    _, rolled_back = published(state)
    assert rolled_back.model == "timely"
    assert not rolled_back.news.head.weight.any()


@pytest.mark.parametrize("models", [("attentive", "timely"), ("timely", "attentive")])
def test_a_server_starts_from_a_run_of_either_model(state, tmp_path, models):
    of_run, of_server = models
    run = published(state)[1].as_model(of_run)
    torch.nn.init.ones_(run.user.taste.weight)
    run.save(tmp_path / WEIGHTS, {})
    with state.database.writing() as db:
        db.execute("DELETE FROM versions")
    shutil.rmtree(state.model(0))
    trainer_of(state, start_from=tmp_path, model=of_server).refit_if_due()
    _, started = published(state)
    assert started.model == of_server
    assert started.user.taste.weight.all()


def test_real_nodes_get_the_ageless_model_unless_another_is_named():
    assert Config().model == "timely"
    assert Config.resolve().deployed().model == "attentive"
    assert Config.resolve(model="timely").deployed().model == "timely"  # which a run refuses
