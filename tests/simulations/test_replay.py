"""Replay follows the schedule, the cuts and the budget of a real deployment."""

import json
import math
import time
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest

from fednews.client.feed.history import History, Unsent
from fednews.client.store import open_store
from fednews.shared.catalogue import Articles, InputShape
from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol import pacing, trending
from fednews.shared.protocol.rounds import Query, Round
from fednews.shared.protocol.trending import Window
from fednews.simulations.config import Config
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.log import Log, Ragged
from fednews.simulations.replay.lobbies import Meeting
from fednews.simulations.replay.trend_clients import TrendClients
from fednews.simulations.replay.trending_devices import TrendingDevices
from fednews.simulations.replay.walk import replay
from fednews.simulations.scoring.metrics import per_impression
from scenes import emptied

HOUR, DAY, SHOWN = 3600, 86_400, 6
MIDNIGHT = 19_800 * DAY
UPLOADS = {"aggregation": "helper", "availability": "visits"}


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


def indifferent(log):
    return np.zeros(len(log.candidates.values), np.float32)


def replayed(log, **options):
    return replay(
        indifferent(log), indifferent, log, Config(**{"seed": 0, "horizon": "1d"} | options)
    )


def clients_of(log, **options):
    return TrendClients(log, indifferent(log), Config(**{"horizon": "1d"} | options))


def auc(scores, log):
    return per_impression(scores, log.candidates, log.labels)["auc"]


@pytest.mark.parametrize("options", [{}, UPLOADS], ids=["cohort", "helper"])
@pytest.mark.parametrize("hour", [5, 10.5])
def test_later_clicks_change_no_earlier_score(hour, options):
    log, other = stories(1, 3000, 6000), stories(1, 3000, 6000, seed=1)
    scores = replayed(log, **options)[0]
    # From the start of an impression's own window, which is not yet released.
    later = np.repeat(log.seconds >= MIDNIGHT + int(hour) * HOUR, SHOWN)
    changed = replace(log, clicked=np.where(later, other.labels, log.labels))
    until_its_end = np.repeat(log.seconds < MIDNIGHT + (int(hour) + 1) * HOUR, SHOWN)
    again = replayed(changed, **options)[0]
    assert np.abs(scores[until_its_end]).max() > 0.02
    assert np.array_equal(scores[until_its_end], again[until_its_end])
    assert not np.array_equal(scores, again)


def test_after_thirty_days_of_returning_readers_and_failed_rounds_trending_still_helps():
    log = stories(30, 20_000, 160_000)
    options = {"horizon": "30d", "trending_turns": 3, "trending_window": "6h", "dropout_rate": 0.19}
    last_week = log.seconds >= MIDNIGHT + 23 * DAY
    scores, facts = replayed(log, **options)
    assert facts["failed_cohorts"] > facts["cohorts"] / 10
    assert auc(scores, log)[last_week].mean() > 0.52
    # With no pace, budgets run out, and the feed is the static model's again.
    hasty = replayed(log, **options | {"horizon": "1d"})[0]
    assert np.abs(hasty[np.repeat(last_week, SHOWN)]).max() < 1e-6 < np.abs(hasty).max()


def test_short_visits_form_no_cohort_but_their_uploads_find_what_trends():
    log = stories(1, 20_000, 20_000)
    assert replayed(log, availability="visits")[1]["cohorts"] == 0
    scores, facts = replayed(log, **UPLOADS)
    assert auc(scores, log).mean() > 0.7
    assert facts["contributions"] == pytest.approx(20_000 * 29 / 60, rel=0.1)
    assert replayed(log, **UPLOADS, linger=0)[1]["contributions"] < 1000


def test_hit10_is_the_share_of_clicks_in_a_list_that_was_made_beforehand():
    """With too few readers for any trend, the list is the model's best of the last 48 hours."""
    log = stories(4, 10, 500)
    worth = np.random.default_rng(0).permutation(48).astype(np.float32)
    facts = replay(indifferent(log), lambda each: worth[each.candidates.values], log, Config())[1]
    hits = []
    for article, second in zip(log.candidates.values[log.labels], log.seconds, strict=True):
        age = second // HOUR * HOUR - log.published
        listed = sorted(np.flatnonzero((age > 0) & (age <= 48 * HOUR)), key=lambda a: -worth[a])
        hits.append(article in listed[:10])
    assert 0.2 < facts["hit10"] == pytest.approx(np.mean(hits))


def test_timers_tick_when_a_device_that_is_online_would_upload():
    log = stories(1, 40, 1500)
    clients = clients_of(log, **UPLOADS)
    presence, ticks = clients.presence, [[] for _ in range(40)]
    for reader, start, end in zip(presence.readers, presence.starts, presence.ends, strict=True):
        tick = pacing.next_tick(start, presence.phases[reader], 60)
        while tick + pacing.COMPUTE_SECONDS <= end:
            ticks[reader].append(tick)
            tick += 60
    expected = [
        min((tick for tick in ticks[reader] if tick > second), default=math.inf)
        for reader, second in zip(log.reader, log.seconds, strict=True)
    ]
    found = clients.timers.first_after(log.reader.astype(int), clients.times)
    assert found - MIDNIGHT == pytest.approx(np.array(expected) - MIDNIGHT, abs=1e-3)
    window = Window(MIDNIGHT + 5 * HOUR)
    in_window = np.sort([t for own in ticks for t in own if 0 <= t - window.start < HOUR])
    assert clients.timers.open_until(window) == (window.start + HOUR, len(in_window))
    until, uploads = clients_of(log, **UPLOADS, window_uploads=9).timers.open_until(window)
    assert (until - MIDNIGHT, uploads) == (pytest.approx(in_window[8] - MIDNIGHT, abs=0.01), 9)


def test_cohorts_follow_each_devices_turns_and_the_servers_gathering():
    log = stories(3, 4000, 12_000)
    meetings = clients_of(log, horizon="30d").meetings
    turns = np.bincount(np.concatenate([m.readers for own in meetings.values() for m in own]))
    assert turns.max() <= 4
    assert turns.mean() == pytest.approx(3, abs=0.15)  # one a day, and not all at once
    for start, own in meetings.items():
        assert 1 <= len(own) <= 4
        for meeting in own:
            assert len(meeting.readers) >= 50
            assert start <= meeting.called.min() <= meeting.called.max() < start + HOUR
            assert np.ptp(meeting.called) <= HOUR / 4 + 10


@pytest.mark.parametrize("aggregation", ["cohort", "helper"])
def test_a_device_reports_just_what_the_sdk_would(aggregation, tmp_path, monkeypatch):
    draws = np.random.default_rng(0)
    lengths = np.array([300, 1, 8, 2, 5] * 6, np.int32)
    shown = np.concatenate([draws.permutation(400)[:length] for length in lengths])
    ids = [f"N{i}" for i in range(400)]
    log = replace(
        stories(1, 1, 30),
        articles=Articles(ids, ids, ids),
        candidates=Ragged(shown.astype(np.int32), lengths),
        clicked=draws.random(len(shown)) < 0.6,
    )
    with open_store(tmp_path / "reader.db").writing() as db:
        for impression, second in enumerate(log.seconds.tolist()):
            monkeypatch.setattr(time, "time", lambda second=second: second)
            places, _ = log.candidates.places(np.array([impression]))
            names = [ids[article] for article in shown[places]]
            History(db, 90).record(names, np.array(names)[log.labels[places]].tolist())
        history, shape = History(db, 90), InputShape(50, 16, trending.MAX_CANDIDATES)
        examples = history.examples(shape, list)
        if aggregation == "helper":
            examples = history.newly_clicked(shape, list, Unsent(0, 0, math.inf))
    by_sdk = [pair for each in examples for pair in zip(each.candidates, each.clicked, strict=True)]
    clients = clients_of(log, aggregation=aggregation)
    impressions = clients.between(0, math.inf)
    reports = clients.reports(Window(MIDNIGHT), 0 * impressions, impressions)
    names = dict(zip(trending.article_keys(ids).tolist(), ids, strict=True))
    by_replay = [(names[k], c) for k, c in zip(reports.keys.tolist(), reports.clicked, strict=True)]
    assert len(examples) == 16
    assert sorted(by_replay) == sorted(by_sdk)


def first_cohorts(log, config, count):
    """A transport to the log's devices, and the rounds of the first windows with everyone in."""
    clients = TrendClients(log, indifferent(log), config)
    transport = InProcess(TrendingDevices(clients, range(log.readers), config, bytes(32)))
    everyone = Cohort(np.arange(log.readers), config.trending_plan().calibrate(log.readers))
    rounds = []
    for hour in range(9, 9 + count):
        window = Window(MIDNIGHT + hour * HOUR)
        called = np.full(log.readers, window.start + 60.0)
        clients.meetings[window.start] = [Meeting(everyone.members, called)]
        rounds.append(Round(Query.for_trends(window), [everyone]))
    return transport, rounds


def test_a_reader_in_every_window_spends_the_total_and_no_more():
    config = Config(seed=0, trending_turns=3)
    transport, rounds = first_cohorts(stories(1, 100, 5000), config, 6)
    sums = [transport.collect(round_)[0] for round_ in rounds]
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
    totals = []
    for each in (log, emptied(log, 3)):
        transport, [round_] = first_cohorts(each, config, 1)
        totals.append(transport.collect(round_)[0].total)
    moved = np.linalg.norm(totals[0] - totals[1]) / round_.cohorts[0].mechanism.sensitivity
    assert 0.99 < moved <= 1


def test_a_reader_who_never_stops_clicking_uploads_only_the_reserve(monkeypatch):
    squares, upload = [], TrendingDevices.upload

    def watched(self, request):
        uploaded = upload(self, request)
        squares.append(uploaded.total @ uploaded.total / request.task.mechanism.squared_bound)
        return uploaded

    monkeypatch.setattr(TrendingDevices, "upload", watched)
    replayed(stories(3, 1, 1500), **UPLOADS, trending_turns=5)
    assert 0 < sum(squares) <= 5
    assert sum(squares[:24]) > 100 * sum(squares[48:])


def test_real_shares_and_proofs_give_the_same_trends():
    log = stories(1, 200, 300)
    options = UPLOADS | {"epsilon": 50, "trending_window": "6h"}
    scores = replayed(log, **options)[0]
    assert scores.any()
    assert np.array_equal(scores, replayed(log, **options, proofs=True)[0])


def test_replay_is_labelled_and_kept_apart_from_static(data, encoder, tmp_path, fednews):
    flags = ["--encoder", encoder, "--min-cohort", 10, "--trending-window", "4h", "--seed", 0]
    flags += ["--horizon", "1d"]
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
    assert (again["horizon"], again["availability"]) == ("1d", "always")
    assert again["hit10"] == run["replay"]["hit10"]
    said = fednews(*command, "--protocol", "replay", "--availability", "visits", "--linger", 5)
    assert "horizon 1d, availability visits" in said
    assert "until 5 s after" in said
    assert "options of the protocol replay" in fednews(*command, "--linger", 5, status=2)
