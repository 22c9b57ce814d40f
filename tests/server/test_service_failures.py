"""Whatever goes wrong behind it, a server keeps its feed up and says what is wrong."""

import json
import time
import urllib.request
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from fednews.client import Article, InputError, StorageError
from fednews.server.service import articles, roster, running, troubles
from fednews.server.service.endpoint import Endpoint
from fednews.server.service.publishing.publisher import Publisher
from fednews.server.service.publishing.trainer import Trainer
from fednews.server.service.rounds import schedule, turns, windows
from fednews.server.service.rounds.schedule import Slot, begin_cohort
from fednews.server.service.state import State, stored_settings
from fednews.server.service.status import status
from fednews.shared.gateway.calls import SERVICE
from fednews.shared.protocol import trending
from fednews.simulations.article_files import read_article_file
from gateway_scenes import await_round, await_status, cohort_totals, device, devices, together
from local_flower import free_port, wait_until
from local_gateway import serving

YEAR = 365 * 86_400


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(troubles, "RETRY_SECONDS", 0.2)


def is_well(address, service=""):
    with grpc.insecure_channel(address) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
    return answer.status == answer.SERVING


def feed_of(state, address):
    with device(state, address, "reader") as client:
        client.sync()
        return client.recommend(5)


def add_closed_window(state):
    start = int(time.time() // 3600 - 1) * 3600
    total = np.random.default_rng(0).normal(size=trending.LENGTH).tobytes()
    with state.database.writing() as db:
        db.execute(
            "INSERT INTO trend_cohorts (start, size, outcome, devices, variance, total)"
            " VALUES (?, 6, 'summed', 6, 1, ?)",
            (start, total),
        )


@pytest.mark.parametrize("left", [["old"], []], ids=["none is recent", "all are retired"])
def test_a_window_may_close_with_no_article_in_circulation(state, left):
    articles.retire(state, older_than=-60)
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    articles.add(state, [Article(id_, "Crime novels", published=long_ago) for id_ in left])
    with serving(state.folder, trending_share=0.5):
        add_closed_window(state)
    with serving(state.folder) as address:
        assert [article.id for article in feed_of(state, address)] == left
        assert is_well(address)


@pytest.mark.parametrize(
    ("owner", "step", "job"),
    [
        (windows, "trends_file", "Publishing trends"),
        (running, "window_call", "Trending"),
        (Publisher, "_manifest", "Publishing"),
        (Trainer, "close_round", "Training"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_failing_job_takes_down_the_feed_even_at_the_start(state, monkeypatch, owner, step, job):
    with serving(state.folder, trending_share=0.5):
        add_closed_window(state)
    with state.database.reading() as db:
        slot = Slot.current(db, stored_settings(db))
    begin_cohort(state, slot, 0, [bytes([i] * 32) for i in range(6)])
    monkeypatch.setattr(owner, step, lambda *_: 1 / 0)
    with serving(state.folder) as address:
        assert status(state)["held_up"] == {job: "division by zero"}
        assert len(feed_of(state, address)) == 5
        assert (is_well(address, SERVICE), is_well(address)) == (True, False)
        monkeypatch.undo()
        await_status(state, "rounds_closed", 1)
        await_status(state, "held_up", {})
        assert is_well(address)


def test_a_sum_waits_for_room_on_the_disk(state, monkeypatch):
    def full(*_):
        raise StorageError("database or disk is full")

    with serving(state.folder) as address:
        with monkeypatch.context() as disk:
            disk.setattr(schedule, "end_cohort", full)
            assert all(together(devices(state, address)))
            wait_until(lambda: not is_well(address), 60, "the health to change")
            time.sleep(0.5)  # longer than the round
            assert status(state)["rounds_closed"] == 0
        await_status(state, "version", 1)
        assert (len(cohort_totals(state)), is_well(address)) == (1, True)


def test_a_round_under_a_wrong_clock_holds_nothing_up(state, monkeypatch):
    real = time.time
    with serving(state.folder, trending_share=0.5) as address:
        clients = devices(state, address)
        with monkeypatch.context() as clock:
            clock.setattr(time, "time", lambda: real() + YEAR)
            articles.add(state, [Article("late", "Crime novels")])
            assert all(together(clients))
            await_status(state, "rounds_closed", 1)
            with state.database.writing() as db:
                identities = [each for [each] in db.execute("SELECT identity FROM devices")]
                turns.WINDOWS.take(db, identities, int(time.time()))
        await_round(clients[0], 1)
        assert all(together(clients))
        [late] = clients[0].recommend(among=["late"])
        assert clients[0]._connection.look().trend_offer.horizon_began <= time.time()
    assert late.published.timestamp() <= time.time()
    with state.database.reading() as db:
        assert db.execute("SELECT max(last_window) FROM devices").fetchone()[0] <= time.time()


def test_training_waits_for_a_catalogue_that_is_large_enough_to_fit(data, encoder, tmp_path):
    catalogue = read_article_file(data / "train" / "news.tsv")
    options = {"encoder": encoder, "population": 6, "min_cohort": 4, "trending_share": 0}
    with serving(tmp_path / "state", catalogue[:70], **options) as address:
        state = State.open(tmp_path / "state")
        clients = devices(state, address)
        assert {outcome.reason for outcome in together(clients)} == {"no round is open"}
        assert len(clients[0].recommend(5)) == 5
        assert "100 articles" in status(state)["training"]
        articles.add(state, catalogue[:100])
        await_round(clients[0], 0)
        assert all(together(clients))
    assert clients[0].model_version == 1


def test_a_corrected_date_is_a_correction_but_a_missing_or_future_one_is_not(state):
    now = datetime.now(UTC).replace(microsecond=0)
    article = Article("a", "Crime novels", published=now - timedelta(days=9))
    articles.add(state, [article])
    times = [now - timedelta(days=1), now - timedelta(days=1), None, now + timedelta(days=1)]
    counts = [articles.add(state, [replace(article, published=each)]) for each in times]
    assert [each["corrected"] for each in counts] == [1, 0, 0, 0]
    with state.database.reading() as db:
        [live] = articles.select(db, "id = 'a' AND standing = 'live'")
    assert live.published == times[0]


def test_status_says_when_most_budgets_are_spent(state, fednews):
    identities = [bytes([i] * 32) for i in range(60)]
    for token, identity in zip(roster.issue_tokens(state, 60), identities, strict=True):
        roster.enrol(state, token, identity)
    for number in range(8):
        with state.database.reading() as db:
            slot = Slot.current(db, stored_settings(db))
        begin_cohort(state, slot, 0, identities[: 53 if number else 60])
        if number == 3:  # at this pace, the last round
            assert status(state)["budgets_run_out"]
        with state.database.writing() as db:
            replace(slot, started=time.time()).close(
                db, {"devices": 0, "version": 0, "quality": None}
            )
    facts = json.loads(fednews("status", "--state", state.folder, "--json"))
    assert datetime.fromisoformat(facts["budgets_run_out"]) <= datetime.now(UTC)
    assert "53 of 60 are spent" in fednews("status", "--state", state.folder)


def test_the_gauge_counts_devices_that_wait_for_a_window(state):
    port = free_port()
    options = {"trending_share": 0.5, "min_articles": 10**6, "horizon": "1s"}

    def waiting():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            return "fednews_devices_waiting 1.0" in page.read().decode()

    endpoint = Endpoint("127.0.0.1:0", metrics=f"127.0.0.1:{port}")
    with serving(state.folder, endpoint=endpoint, **options) as address:
        client, *others = devices(state, address)
        for other in others:
            other.sync()
        client.start(every=0.1)
        wait_until(waiting, 60, "a device to wait")
        assert not client._connection.look().HasField("offer")
        client.close()


def test_an_option_that_a_server_does_not_read_is_refused(state):
    with pytest.raises(InputError, match="epochs is set to 5"), serving(state.folder, epochs=5):
        pass
