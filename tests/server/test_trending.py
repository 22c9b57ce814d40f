import math
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fednews.client import Policy
from fednews.client.feed.history import History
from fednews.client.feed.trends import recent_examples, trend_reports
from fednews.server.service.status import status
from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.trends import TrendEstimator
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.signals import Trends
from fednews.shared.protocol import pacing, trending
from fednews.shared.protocol.trending import Window
from fednews.shared.uploads import trend_codes
from fednews.simulations.config import Config
from gateway_scenes import devices, together
from local_flower import wait_until
from local_gateway import serving

HOUR, DAY = 3600, 86_400


def reports(owners, keys, clicked, expected, is_lone=False):
    return trending.Reports(owners, keys, clicked, expected, np.full(len(keys), is_lone))


def trends(keys, published, releases, untrended=lambda places: np.zeros(len(places))):
    """The log odds that the server would add, after these windows and their sums."""
    estimator = TrendEstimator(keys, published, Config())
    for release in releases:
        estimator.add(*release)
    return 2 * estimator.scores(untrended).astype(float)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5), st.booleans(), st.floats())))
def test_no_input_gives_a_vector_longer_than_the_clip(rows):
    owners, articles, clicked, logits = np.array(rows).reshape(-1, 4).T
    owners, keys = owners.astype(np.int64), trending.article_keys([str(a) for a in articles])
    expected = trending.expected_clicks(logits, clicked > 0, owners)
    vectors = Window(0).vectors(reports(owners, keys, clicked > 0, expected)).dense(3)
    assert np.linalg.norm(vectors, axis=1).max() <= 1 + 1e-6


def test_a_short_vector_finds_what_trends_among_100000_articles():
    draws, releases, count = np.random.default_rng(0), [], 3000
    keys = trending.article_keys([f"N{i}" for i in range(100_000)])
    owners = np.repeat(np.arange(count), 10)
    for hour in range(6):
        shown = np.hstack(
            [draws.integers(20, size=(count, 2)), draws.integers(100_000, size=(count, 8))]
        )
        wish = 2.0 * (shown < 5) + draws.gumbel(size=shown.shape)
        clicked = (wish == wish.max(1, keepdims=True)).ravel()
        window = Window(hour * HOUR)
        reported = reports(owners, keys[shown.ravel()], clicked, np.full(10 * count, 0.1))
        total = window.vectors(reported).total()
        releases.append((window, PooledSum(total + draws.normal(0, 4, 4096), 16, count)))
    scores = trends(keys, np.zeros(len(keys)), releases)
    assert np.count_nonzero(scores) <= trending.MAX_PUBLISHED
    assert (scores[:5] > 1).all()
    assert (scores[5:] > scores[:5].min() / 2).sum() < 30
    old = np.full(len(keys), -3.0 * DAY)
    assert not trends(keys, old, releases).any()


@pytest.mark.parametrize("noise", [0.5, 15])
def test_codes_find_the_most_clicked_of_6000_articles_whatever_the_model_thinks(noise):
    draws, window = np.random.default_rng(0), Window(0)
    keys, odds = (
        trending.article_keys([f"N{i}" for i in range(6000)]),
        1 / np.arange(3, 6003) ** 1.5,
    )
    clicks = draws.choice(6000, 8000, p=odds / odds.sum())
    reported = reports(np.arange(8000), keys[clicks], np.ones(8000, bool), np.ones(8000), True)
    total = trend_codes.vectors(window, reported, 8000).sum(0) + draws.normal(0, noise, 384)
    model = draws.normal(0, 0.2, 6000)
    releases = [(window, PooledSum(total, noise**2, 8000))]
    scores = 2 * model + trends(keys, np.zeros(6000), releases, model.__getitem__)
    assert set(np.argsort(-scores)[:10]) <= set(range(14))


def test_a_sum_of_noise_alone_makes_nothing_trend():
    draws, keys = np.random.default_rng(0), trending.article_keys([f"N{i}" for i in range(500)])
    releases = [(Window(h * HOUR), PooledSum(draws.normal(0, 30, 384), 900, 99)) for h in range(9)]
    assert not trends(keys, np.zeros(500), releases).any()


def test_turns_are_spread_evenly_over_the_horizon():
    phases = [trending.phase_of(np.random.default_rng(i).bytes(32)) for i in range(2000)]
    last, period = np.zeros(2000), 90 / 4
    by_day = []
    for day in range(1, 91):
        is_due = pacing.has_turn(last, day, period, np.array(phases))
        last[is_due] = day
        by_day.append(is_due.sum())
    assert np.reshape(by_day, (10, 9)).sum(1) == pytest.approx([800] * 10, rel=0.1)


def test_missed_turns_are_lost_and_never_taken_in_a_burst():
    last, turns = 0, []
    for day in range(365, 385):
        if pacing.has_turn(last, day, 10, 0.25):
            turns.append(last := day)
    assert turns == [365, 373, 383]


def test_what_devices_click_rises_in_everyones_feed_and_then_fades(state, monkeypatch):
    options = {"trending_share": 0.5, "trending_window": "7s", "rounds": 1, "epsilon": 1e4}
    options["horizon"] = "1h"  # or a second round would open, and take the window's budget
    policy = Policy(epsilon=1e4, min_cohort=4, compute_seconds=2)  # enough on a busy machine
    with serving(state.folder, **options) as address:
        *clients, onlooker = devices(state, address, 7, policy)
        onlooker.sync()
        feed = onlooker.recommend(6, diversity=0)
        for client in clients:
            client.sync()
        assert all(together(clients))
        wait_until(lambda: status(state)["rounds_closed"], 60, "the round")
        for client in clients:
            client.record(feed, [feed[4]])

        def have_trended():
            together([each for each in clients if not each.budget.windows], wait=2)
            return status(state)["trending_cohorts"]["summed"]

        wait_until(have_trended, 100, "a window's cohort")
        onlooker.sync()
        wait_until(lambda: onlooker.sync() or onlooker._device().trends, 30, "the trends")
        assert onlooker.recommend(1, among=feed) == [feed[4]]
        budget = max((each.budget for each in clients), key=lambda each: each.windows)
        assert (budget.rounds, budget.windows) == (1, 1)
        assert 0.99e4 < budget.spent <= 1e4
        assert not any(together([each for each in clients if each.budget.windows], wait=1))

    edition = onlooker._current()
    with clients[0]._store.reading() as db:
        examples = recent_examples(edition, History(db, 90), 0)
    assert trend_reports(edition, {}, examples, 0).expected.sum() == pytest.approx(1)
    assert not len(trend_reports(edition, {}, examples, published_since=2**40).keys)
    with onlooker._store.reading() as db:
        trends = onlooker._trends.read(db)
    rows, now = edition.catalogue.find([feed[4].id]), time.time()
    fresh, faded = (trends.scores(edition.catalogue, at)[rows] for at in (now, now + 2 * DAY))
    assert 0 < faded < fresh / 1000


@pytest.mark.parametrize("fields", [{"scores": b"\0"}, {"half_life": 0}, {"fresh_until": math.nan}])
def test_malformed_trends_are_refused(fields):
    message = pb.Trends(**{"ids": ["a"], "scores": bytes(2), "half_life": 1} | fields)
    with pytest.raises(RefusalError):
        Trends(message.SerializeToString())
