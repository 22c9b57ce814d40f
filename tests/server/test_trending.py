import json
import math
import time
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fednews.client import Policy
from fednews.client.feed.history import History
from fednews.client.feed.trends import Trends, recent_examples, trend_vector
from fednews.server.service.status import status
from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.trends import Release, trends
from fednews.shared.catalogue import Articles
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.protocol import trending
from fednews.shared.protocol.rounds import Query, Round
from fednews.shared.protocol.trending import Window
from fednews.simulations.config import Config
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.devices.trend_clients import TrendClients
from fednews.simulations.devices.trending_devices import TrendingDevices
from fednews.simulations.log import Log, Ragged
from fednews.simulations.scoring.metrics import per_impression
from fednews.simulations.scoring.replay import replay
from gateway_scenes import devices, together
from local_flower import wait_until
from local_gateway import serving
from scenes import emptied

HOUR, DAY, SHOWN = 3600, 86_400, 6
MIDNIGHT = 19_800 * DAY


def stories(days, readers, visits, seed=0):
    """Each day has twelve stories of its own, some more clicked than others."""
    draws = np.random.default_rng(seed)
    seconds = np.sort(draws.integers(days * DAY, size=visits))
    shown = draws.random((visits, 12)).argsort()[:, :SHOWN] + 12 * (seconds // DAY)[:, None]
    wish = draws.normal(size=12 * days)[shown] + draws.gumbel(size=shown.shape)
    ids = [f"N{i}" for i in range(12 * days)]
    return Log(
        Articles(ids, ids, ids),
        [f"U{i:07}" for i in range(readers)],
        np.arange(visits),
        draws.integers(readers, size=visits, dtype=np.int32),
        (MIDNIGHT + seconds).astype("datetime64[s]"),
        Ragged(np.zeros(0, np.int32), np.zeros(visits, np.int32)),
        Ragged(shown.ravel().astype(np.int32), np.full(visits, SHOWN, np.int32)),
        (wish == wish.max(1, keepdims=True)).ravel(),
    )


def replayed(log, **options):
    return replay(np.zeros(len(log.labels), np.float32), log, Config(seed=0, **options))


def transport_for(log, config):
    clients = TrendClients(log, np.zeros(len(log.labels), np.float32), config.trending)
    return InProcess(TrendingDevices(clients, range(log.readers), config, bytes(32)))


def window_round(config, hour, readers):
    plan = replace(config.trending_plan(), readers=readers)
    return Round(Query.for_trends(trending.Window(MIDNIGHT + hour * HOUR)), plan.cohorts(0))


@pytest.mark.parametrize("hour", [3, 10.5, 20])
def test_later_impressions_and_clicks_change_no_earlier_score(hour):
    log, other = stories(2, 3000, 6000), stories(2, 3000, 6000, seed=1)
    later = log.seconds >= MIDNIGHT + hour * HOUR
    each = np.repeat(later, SHOWN)
    changed = replace(
        log,
        reader=np.where(later, other.reader, log.reader),
        candidates=Ragged(
            np.where(each, other.candidates.values, log.candidates.values), log.candidates.lengths
        ),
        clicked=np.where(each, other.labels, log.labels),
    )
    scores = replayed(log)[0]
    assert np.abs(scores[~each]).max() > 0.05
    assert np.array_equal(scores[~each], replayed(changed)[0][~each])
    assert np.array_equal(scores[~each], replayed(log.select(~later))[0])
    # Nor does an impression's own window.
    same_hour = np.repeat(log.seconds // HOUR == MIDNIGHT // HOUR + int(hour), SHOWN)
    flipped = replace(log, clicked=np.where(same_hour, other.labels, log.labels))
    assert np.array_equal(scores[same_hour], replayed(flipped)[0][same_hour])


def test_after_ninety_days_of_returning_readers_and_failed_rounds_trending_still_helps():
    log = stories(90, 20_000, 160_000)
    options = {"horizon": "90d", "trending_turns": 3, "trending_window": "6h", "dropout_rate": 0.18}
    last_week = log.seconds >= MIDNIGHT + 83 * DAY

    def last_weeks_auc(scores):
        return per_impression(scores, log.candidates, log.labels)["auc"][last_week].mean()

    scores, facts = replayed(log, **options)
    assert facts["failed_cohorts"] > facts["cohorts"] / 10
    assert last_weeks_auc(scores) > 0.54
    # With no pace, budgets run out, and the feed is the static model's again.
    hasty = replayed(log, **options | {"horizon": "1d"})[0]
    assert np.abs(hasty[np.repeat(last_week, SHOWN)]).max() < 1e-6 < np.abs(hasty).max()


def test_a_reader_in_every_window_spends_the_total_and_no_more():
    config, log = Config(seed=0, trending_turns=3), stories(1, 100, 5000)
    transport = transport_for(log, config)
    sums = [transport.collect(window_round(config, hour, 100))[0] for hour in range(6)]
    assert [each.devices for each in sums] == [100] * 3 + [0] * 3
    training, windows = config.plan(100, 200), replace(config.trending_plan(), readers=100)
    oracle = dp_accounting.pld.PLDAccountant()
    for plan in (training, windows):
        oracle.compose(
            dp_accounting.GaussianDpEvent(plan.noise_multiplier), plan.max_participations
        )
    assert 1.7 < oracle.get_epsilon(config.delta) <= training.epsilon <= 2
    [mechanism] = windows.mechanisms.values()
    deviation = np.std([each.total for each in sums[:3]]) / mechanism.sensitivity
    assert deviation == pytest.approx(windows.noise_multiplier / math.sqrt(0.7), rel=0.03)


@pytest.mark.parametrize("masks", [False, True])
def test_one_reader_moves_a_windows_sum_by_one_clip(masks):
    config, log = Config(epsilon=math.inf, min_cohort=10, masks=masks), stories(1, 10, 2000)
    round_ = window_round(config, 9, 10)
    both = [transport_for(each, config).collect(round_)[0] for each in (log, emptied(log, 3))]
    moved = np.linalg.norm(both[0].total - both[1].total) / round_.cohorts[0].mechanism.sensitivity
    assert 0.99 < moved <= 1


def test_a_device_keeps_its_clicks_until_a_cohort_forms_and_sends_them_once():
    log, pace = stories(1, 5, 40), Config().trending
    clients, everyone = TrendClients(log, np.zeros(240, np.float32), pace), np.arange(5)
    window, never = Window(MIDNIGHT + 11 * HOUR), np.full(5, -np.inf)
    morning = log.select(log.seconds < MIDNIGHT + 12 * HOUR)
    slots = window.slots(trending.article_keys(log.articles.ids))[0]
    sent = clients.vectors(window, everyone, never)
    assert set(sent.places[sent.places < trending.SLOTS]) == set(
        slots[:, morning.candidates.values].flat
    )
    assert not clients.vectors(window, everyone, np.full(5, MIDNIGHT + 12 * HOUR)).total().any()
    assert replayed(log)[1]["cohorts"] == 0


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5), st.booleans(), st.floats())))
def test_no_input_gives_a_vector_longer_than_the_clip(rows):
    owners, articles, clicked, logits = np.array(rows).reshape(-1, 4).T
    owners, keys = owners.astype(np.int64), trending.article_keys([str(a) for a in articles])
    expected = trending.expected_clicks(logits, clicked > 0, owners)
    vectors = Window(0).vectors(owners, keys, clicked > 0, expected).dense(3)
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
        total = window.vectors(
            owners, keys[shown.ravel()], clicked, np.full(10 * count, 0.1)
        ).total()
        releases.append(Release(window, PooledSum(total + draws.normal(0, 4, 4096), 16, count)))
    scores = trends(keys, np.zeros(len(keys)), releases, Config())
    assert np.count_nonzero(scores) <= trending.MAX_PUBLISHED
    assert (scores[:5] > 1).all()
    assert (scores[5:] > scores[:5].min() / 2).sum() < 30
    old = np.full(len(keys), -3.0 * DAY)
    assert not trends(keys, old, releases, Config()).any()


def test_turns_are_spread_evenly_over_the_horizon():
    phases = [trending.phase_of(np.random.default_rng(i).bytes(32)) for i in range(2000)]
    totals = [
        sum(trending.turns_by(day / 90, 4, phase) for phase in phases) for day in range(0, 91, 9)
    ]
    assert np.diff(totals) == pytest.approx([800] * 10, rel=0.1)
    assert trending.turns_by(5.0, 4, 0.9) == 4


def test_replay_is_labelled_and_kept_apart_from_static(data, encoder, tmp_path, fednews):
    flags = ["--encoder", encoder, "--min-cohort", 10, "--trending-window", "4h", "--seed", 0]
    run = json.loads(fednews("simulate", "--data", data, "--out", tmp_path, *flags, "--json"))
    assert run["privacy"]["epsilon_of_training"] < 1.7 < 1.99 < run["privacy"]["epsilon"] <= 2
    assert "first shown" in run["privacy"]["conditional_on"]
    command = ["evaluate", tmp_path, "--data", data / "dev"]
    static, again = (
        json.loads(fednews(*command, "--protocol", p, "--json")) for p in ("static", "replay")
    )
    assert (static["protocol"], again["protocol"]) == ("static", "replay")
    assert static["auc"] == pytest.approx(run["metrics"]["auc"])
    assert again["auc"] == pytest.approx(run["replay"]["auc"]) != static["auc"]
    assert "online" in fednews(*command, "--protocol", "replay")


def test_what_devices_click_rises_in_everyones_feed_and_then_fades(state, monkeypatch):
    options = {"trending_share": 0.5, "trending_window": "7s", "rounds": 1, "epsilon": 1e4}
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
    offer = pb.TrendOffer(window=0)
    with clients[0]._store.reading() as db:
        examples = recent_examples(edition, History(db, 90), 0)
    assert np.linalg.norm(trend_vector(edition, {}, examples, offer)) == pytest.approx(1)
    assert not trend_vector(edition, {}, examples, pb.TrendOffer(published_since=2**40)).any()
    boost = onlooker._trends[1].boost
    rows, now = edition.catalogue.find([feed[4].id]), time.time()
    fresh = boost(edition.catalogue, rows)
    monkeypatch.setattr(time, "time", lambda: now + 2 * DAY)
    assert 0 < boost(edition.catalogue, rows) < fresh / 1000


@pytest.mark.parametrize("fields", [{"scores": b"\0"}, {"half_life": 0}, {"fresh_until": math.nan}])
def test_malformed_trends_are_refused(fields):
    message = pb.Trends(**{"ids": ["a"], "scores": bytes(2), "half_life": 1} | fields)
    with pytest.raises(RefusalError):
        Trends(message.SerializeToString())
