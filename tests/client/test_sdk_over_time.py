"""The SDK as days pass: what it erases, what an old click costs, and when its messages leave."""

import math
import sqlite3
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from fednews.client import Client, InputError, Policy
from fednews.client import client as client_module
from fednews.client.feed.history import History
from fednews.server.service import articles
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.protocol import wire
from gateway_scenes import POLICY, browse, device, relaying, vector_of
from local_flower import free_port, wait_until
from local_gateway import before_sending, serving

DAY = 86_400


@pytest.fixture
def go_to_day(monkeypatch):
    real = time.time
    return lambda day: monkeypatch.setattr(time, "time", lambda: real() + day * DAY)


def test_lists_that_share_a_screen_count_each_click_once(tmp_path, go_to_day):
    client, first, second = Client.open(tmp_path / "a.db"), ["a", "b", "c"], ["x", "y"]
    for shown, clicked in [(first, ""), (second, ""), (first, "a"), (second, ""), (first, "ab")]:
        client.record(shown, list(clicked))
    assert client.clicks == ["a", "b"]
    go_to_day(1)
    client.record(first, first)
    assert client.clicks == ["a", "b", "c"]


def test_recording_a_list_again_keeps_no_click_for_longer(tmp_path, go_to_day):
    client, feed = Client.open(tmp_path / "a.db"), ["old", "new", "other"]
    client.record(feed, ["old"])
    go_to_day(80)
    client.record(feed, ["old", "new"])
    go_to_day(91)
    client.record(feed)
    assert client.clicks == ["new"]
    with client._store.reading() as db:
        assert db.execute("SELECT article FROM clicks").fetchall() == [("new",)]


def test_a_clock_that_leaps_ahead_and_comes_back_erases_nothing(tmp_path, go_to_day):
    path = tmp_path / "a.db"
    Client.open(path).record(["a", "b"], ["a"])
    for day in (100, 100.5, 0.6, 3650):
        go_to_day(day)
        Client.open(path).record([f"on {day}"], [f"on {day}"])
    go_to_day(1)
    assert Client.open(path).clicks == ["a", "on 100", "on 100.5", "on 0.6", "on 3650"]
    go_to_day(92)  # what was recorded during a leap does not outlive its retention either
    assert Client.open(path).clicks == []


def test_a_long_absence_is_erased_once_the_clock_has_run_on(tmp_path, go_to_day):
    path = tmp_path / "a.db"
    Client.open(path).record(["a-secret", "b"], ["a-secret"])
    go_to_day(100)
    assert Client.open(path).clicks == []
    go_to_day(101.1)
    Client.open(path)
    assert b"a-secret" not in path.read_bytes()


def test_under_a_renewing_budget_no_click_costs_more_than_one_budget(state, go_to_day, monkeypatch):
    policy = replace(POLICY, renew_days=30, compute_seconds=0.4)
    vectors, privatise = [], Mechanism.privatise
    monkeypatch.setattr(
        Mechanism, "privatise", lambda *given: vectors.append(given[1]) or privatise(*given)
    )
    with serving(state.folder, rounds=2) as address, relaying(address) as relay:
        client = device(state, relay.address, policy=policy)
        browse(client, 1)
        relay.invite(wire.decode_mechanism(client._connection.look().offer.mechanism))
        for day in (0, 10, 20, 31, 41, 65):
            go_to_day(day)
            Client.open(client._store.path, relay.address, policy=policy).participate()
    assert client.clicks
    # Two rounds use up the budget. The third is refused, and later ones no longer read the click.
    assert [bool(vector.any()) for vector in vectors] == [True, True, False, False, False]


class Watch:
    """Notes when clicks are read or changed, by the tables that SQLite is asked for."""

    def __init__(self, monkeypatch):
        self.touches, connect = [], sqlite3.connect

        def watched(*arguments, **options):
            db = connect(*arguments, **options)
            db.set_authorizer(self._note)
            return db

        monkeypatch.setattr("sqlite3.connect", watched)

    def _note(self, _, table, *__):
        if table in ("impressions", "clicks", "kept"):
            self.touches.append(time.monotonic())
        return 0


def test_a_sync_reads_no_click_between_its_messages_and_ends_on_time(state, monkeypatch):
    with serving(state.folder) as address, relaying(address) as relay:
        client = device(state, relay.address)
        browse(client, 3)
        before = vector_of(client)
        with state.database.reading() as db:
            newest = articles.select(db, "standing = 'live'")[-2500:]
        old_manifest = client._connection.look().manifest
        articles.retire(state, [article.id for article in newest])
        wait_until(lambda: client._connection.look().manifest != old_manifest, 60, "a manifest")

        def with_trends(notice):  # so that a message follows the change of catalogue
            notice.trends = relay.publish(b"")
            return notice

        relay.look, messages, note = with_trends, [], client._connection._note
        client._connection._note = lambda *given: (messages.append(time.monotonic()), note(*given))
        release, clicks = threading.Event(), History.clicks

        def held_clicks(*args, **kwargs):
            assert release.wait(60)
            return clicks(*args, **kwargs)

        monkeypatch.setattr(History, "clicks", held_clicks)
        watch = Watch(monkeypatch)
        try:
            client.sync()  # returns although the work on clicks has not
        finally:
            release.set()
        assert time.monotonic() - messages[-1] >= client_module.TIDY_SECONDS
    assert len(messages) >= 3
    assert min(watch.touches) > messages[-1]
    assert (client._current().catalogue.find(client.clicks) == -1).any()
    np.testing.assert_array_equal(vector_of(client), before)

    client.record(["later"])  # finishes what the sync had no time for
    with client._store.reading() as db:
        assert db.execute("SELECT count() FROM departed").fetchone() == (0,)
    np.testing.assert_array_equal(vector_of(client), before)


def test_a_computation_that_overruns_has_ended_before_the_device_speaks(state, monkeypatch):
    def endless(history, *_):
        query = "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT * FROM n) SELECT * FROM clicks, n"
        for _ in history._db.execute(query):
            pass

    with serving(state.folder) as address, relaying(address) as relay:
        client = device(state, relay.address, policy=replace(POLICY, compute_seconds=2))
        browse(client, 1)
        relay.invite(wire.decode_mechanism(client._connection.look().offer.mechanism))
        monkeypatch.setattr(History, "examples", endless)
        running = []
        before_sending(client, lambda *_: running.extend(t.name for t in threading.enumerate()))
        assert client.participate().status == "dropped"  # so the charge did not wait for a lock
    assert running
    assert "fednews-compute" not in running


def test_a_report_that_fails_or_dawdles_moves_no_later_call(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("fednews.client.federation.connection.TRIES", 1)
    monkeypatch.setattr("random.random", lambda: 0.5)  # no jitter
    client, pauses = Client.open(tmp_path / "a.db", f"127.0.0.1:{free_port()}"), []
    client._connection.closed.wait = lambda seconds: pauses.append(seconds) or len(pauses) == 3

    def report(outcome):
        time.sleep(0.3)
        raise RuntimeError("the app's own fault")

    client.start(every=100, report=report)
    client._background.join()
    assert all(pause < full - 0.29 for pause, full in zip(pauses, [200, 400, 800], strict=True))
    assert caplog.text.count("RuntimeError: the app's own fault") == 3


@pytest.mark.parametrize(
    "call",
    [
        lambda client, _: setattr(client, "training", "false"),
        lambda client, _: setattr(client, "training", None),
        lambda client, _: client.recommend(2.5),
        lambda client, _: client.recommend("3"),
        lambda client, _: client.recommend(True),
        lambda client, _: client.recommend(diversity=None),
        lambda client, _: client.recommend(among=None),
        lambda client, _: client.recommend(among=-1),
        lambda client, _: client.recommend(among=1e3),
        lambda client, _: client.record(None),
        lambda client, _: client.record(["a"], 5),
        lambda client, _: client.participate("1"),
        lambda client, _: client.start(every=math.inf),
        lambda client, _: client.start(report="print"),
        lambda client, _: client.recall(personal="no"),
        lambda _, path: Client.open(path, "a:1", authority=path.with_name("absent.pem")),
        lambda _, path: Client.open(path, 8470),
        lambda _, path: Client.open(path, "a:1", b"token"),
        lambda _, path: Client.open(path, policy={"epsilon": 1}),
        lambda _, path: Client.open(path, timeout=None),
        lambda _, path: Client.open(path, "a:1", files="https://["),
        lambda _, path: Client.open(path.with_name("a.db") / "inside a file"),
        lambda *_: Client.open(None),
        lambda *_: Policy(epsilon="2"),
        lambda *_: Policy(delta=0.9),
        lambda *_: Policy(retention_days=None),
        lambda *_: Policy(min_cohort=2.5),
    ],
)
def test_a_bad_argument_is_an_input_error_and_changes_nothing(tmp_path, call):
    client = Client.open(tmp_path / "a.db", "127.0.0.1:1", policy=Policy(recall_epsilon=1))
    client.training = False
    with pytest.raises(InputError):
        call(client, tmp_path / "b.db")
    assert (client.training, [path.name for path in tmp_path.iterdir()]) == (False, ["a.db"])


def test_numpys_numbers_and_strings_serve(state):
    policy = Policy(epsilon=np.float32(2), min_cohort=np.int64(4))
    with serving(state.folder) as address, device(state, address, policy=policy) as client:
        client.sync()
    feed = client.recommend(np.int64(3), among=np.int32(50), diversity=np.float32(0))
    assert feed == client.recommend(3, among=50, diversity=0)
    ids = np.array([article.id for article in feed])
    client.record(ids, ids[:1])
    assert client.clicks == [feed[0].id]
