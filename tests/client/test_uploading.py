"""The SDK's uploads: what a lying leader gets, and what depends on clicks."""

import math
import shutil
import sqlite3
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import dp_accounting
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fednews.client import Client, InputError, Policy, RefusalError
from fednews.client.federation import uploading
from fednews.client.feed.onnx_graph import OnnxGraph
from fednews.client.ledger.spending import DeviceLedger
from fednews.server.service.state import State
from fednews.shared.gateway import gateway_pb2
from fednews.shared.gateway.interests import query_mechanism
from fednews.shared.prio3 import field
from fednews.shared.privacy.accounting import Budget
from fednews.shared.protocol.trending import Window, article_keys
from fednews.shared.uploads import sealing, trend_codes
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import TRAINING, TRENDING
from fednews.shared.uploads.verification import LeaderBatch, helper_verdicts
from fednews.simulations.config import Config
from gateway_scenes import browse, device
from local_gateway import serving
from local_helper import VERIFY_KEY, small_task

DAY = 86_400
SIGNING, SECRET = Ed25519PrivateKey.generate(), X25519PrivateKey.generate()
POLICY = Policy(helper=SIGNING.public_key().public_bytes_raw().hex(), compute_seconds=0.3)
CONFIG = Config(aggregation="helper")


@pytest.fixture(scope="module")
def server(founded, tmp_path_factory):
    state = State.open(shutil.copytree(founded, tmp_path_factory.mktemp("leader") / "state"))
    with serving(state.folder) as address:
        yield state, address


class Device:
    """A real client with a real feed. The test is its leader, and holds the helper's key too."""

    def __init__(self, server, folder, name="reader", policy=POLICY):
        state, address = server
        self.client = device(state, address, f"{folder.name}-{name}", policy)
        self.client.sync()
        self.uploads, self.times = [], []
        connection = self.client._connection
        self.feed = connection.look()
        connection.look = lambda feed_only=False: self.notice
        connection.submit = self.receive
        self.offer()

    def receive(self, upload, _):
        self.uploads.append(upload)
        self.times.append(time.monotonic())

    def offer(self, kind=TRENDING, seconds=3600, signer=SIGNING, turn_seconds=1e-3, **terms):
        """Offer a new task, at a pace that leaves only the ledger to stop the device."""
        now, length = int(time.time()), len(self.client._current().model.weights) + 3
        plan = CONFIG.task_plan(9, length) if kind == TRAINING else CONFIG.trending_task_plan()
        self.task = small_task(
            kind=kind,
            subject=self.feed.model if kind == TRAINING else Window(now).name,
            mechanism=replace(plan.mechanism, **terms),
            opens=now,
            closes=now + seconds,
        )
        offer = pb.TaskOffer(task=self.task.encode(), max_uploads=1000, recent=DAY)
        offer.turn_seconds, offer.max_turns = turn_seconds, 1000
        key = sealing.signed_key(signer, SECRET, now + DAY, self.task.helper_state)
        self.notice = gateway_pb2.Notice(
            manifest=self.feed.manifest, model=self.feed.model, tasks=[offer], sealing_key=key
        )

    def upload(self):
        """Have the device upload, and return what both aggregators together can read of it."""
        outcome = self.client.participate()
        assert outcome, outcome
        batch = LeaderBatch(self.task, VERIFY_KEY, self.uploads[-1:])
        secrets = {SECRET.public_key().public_bytes_raw(): SECRET}
        [verdict] = helper_verdicts(self.task, VERIFY_KEY, batch.request.items, secrets).values()
        [own] = batch.accepted(pb.Verdicts(messages=[verdict.message])).values()
        return field.to_integers(field.add(own, verdict.share)) - self.task.mechanism.reach

    def click(self, place=0):
        """Click one article again and again, each time on a list of its own."""
        article = self.client._current().catalogue.article(place)
        self.client.record([article, f"unlisted-{time.time()}"], [article])


@pytest.fixture
def reader(server, tmp_path):
    return Device(server, tmp_path)


@contextmanager
def statements(monkeypatch):
    """Yield the SQL that changes a store, without its values, and each time how many rows."""
    seen, connect = [], sqlite3.connect

    class Watched(sqlite3.Connection):
        def execute(self, sql, *values):
            before, cursor = self.total_changes, super().execute(sql, *values)
            if not sql.startswith(("SELECT", "PRAGMA")) and sql != "BEGIN":
                seen.append((sql, self.total_changes - before))
            return cursor

    def watched(address, **options):
        is_device = "state.db" not in address
        return connect(address, **options, factory=Watched if is_device else sqlite3.Connection)

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", watched)
        yield seen


@pytest.mark.parametrize("kind", [TRAINING, TRENDING])
def test_with_clicks_with_none_and_with_no_budget_a_device_does_the_same(
    server, tmp_path, monkeypatch, kind
):
    traces, carried = [], []
    for name, impressions, epsilon in [("clicks", 9, 2), ("none", 0, 2), ("spent", 9, 0.01)]:
        each = Device(server, tmp_path, name, replace(POLICY, epsilon=epsilon))
        browse(each.client, impressions)
        each.offer(kind)
        with statements(monkeypatch) as writes:
            start = time.monotonic()
            carried.append(each.upload().any())
        assert each.times[0] - start >= POLICY.compute_seconds
        budget = each.client.budget
        assert (budget.spent > 0) == carried[-1]
        sizes = [len(value) for _, value in each.uploads[0].ListFields()]
        traces.append((writes, sizes, budget.rounds, budget.windows, budget.uploads))
    assert carried == [True, False, False]
    assert traces[0] == traces[1] == traces[2]
    # The charge is one transaction. The other, once the upload has left, stores the last sync.
    writes = traces[0][0]
    second = writes.index(("BEGIN IMMEDIATE", 0), 1)
    assert sum(rows for _, rows in writes[:second]) == 3
    assert [sql.split()[:4] for sql, _ in writes[second + 1 :]] == [
        ["UPDATE", "device", "SET", "synced"]
    ]


def test_an_upload_leaves_on_time_even_if_the_work_on_clicks_overruns(reader, monkeypatch):
    reader.click()
    monkeypatch.setattr(uploading, "trend_reports", lambda *_: time.sleep(4))
    start = time.monotonic()
    assert not reader.upload().any()
    assert reader.times[0] - start < 3


def test_the_charge_is_on_disk_before_the_upload_leaves(reader):
    reader.click()
    seen = []
    reader.client._connection.submit = lambda *_: seen.append(reader.client.budget.spent)
    assert reader.client.participate()
    assert seen[0] == reader.client.budget.spent > 0


def test_each_click_is_sent_once_even_if_it_joins_a_list_that_was_sent(reader):
    feed = reader.client.recommend(6)

    def surprises():
        codes = trend_codes.codes(Window(reader.task.opens), keys, trend_codes.SURPRISE)
        return codes @ reader.task.vector(reader.upload())[: trend_codes.CODE_LENGTH]

    keys = article_keys([article.id for article in feed])
    for place in (1, 4):
        reader.client.record(feed, [feed[place]])
        assert np.flatnonzero(surprises() > 0.4).tolist() == [place]
    assert not reader.upload().any()


def test_many_aligned_uploads_to_one_task_stay_within_epsilon(reader):
    reader.offer(variance=30_000)
    sent = []
    for _ in range(6):  # charged each by itself, all six would fit
        reader.click()
        sent.append(reader.upload())
    multiplier = math.sqrt(30_000) / np.linalg.norm(sum(sent))
    assert 1.2 < dp_accounting.get_epsilon_gaussian(multiplier, POLICY.delta) <= 2
    assert not sent[-1].any()


def test_two_clients_of_one_store_share_the_tasks_sum(server, tmp_path):
    first, second = Device(server, tmp_path), Device(server, tmp_path)
    first.offer(variance=4000)  # enough for one upload, and not for two
    second.task, second.notice = first.task, first.notice
    first.click()
    assert first.upload().any()
    second.click()
    assert not second.upload().any()


def test_a_task_that_has_closed_is_refused_for_good(reader, monkeypatch):
    start, old = time.time(), reader.notice
    reader.click()
    reader.upload()
    monkeypatch.setattr(time, "time", lambda: start + 4000)
    reader.offer()
    reader.upload()
    monkeypatch.setattr(time, "time", lambda: start + 1)  # as a leader might set it
    reader.notice = old
    assert reader.client.participate().reason == "the task has closed"


def test_a_swapped_helper_key_gets_nothing(reader):
    reader.click()
    reader.offer(signer=Ed25519PrivateKey.generate())
    assert "not signed by the helper that is pinned" in reader.client.participate().reason
    reader.offer()
    reader.notice.sealing_key.public_key = bytes(range(32))
    assert reader.client.participate().status == "refused"
    assert (reader.uploads, reader.client.budget.uploads) == ([], 0)


@pytest.mark.parametrize("variance", [0, 126, 131, 2**48 + 2])
def test_noise_outside_the_range_is_refused(reader, variance):
    reader.notice.tasks[0].task.variance = variance
    assert "variance must be even" in reader.client.participate().reason
    assert not reader.uploads


def test_too_little_noise_or_too_wide_a_bound_gets_zeros(reader):
    for terms in [{"variance": 128}, {"levels": 255, "squared_bound": 10**9}]:
        reader.offer(**terms)
        reader.click()
        assert not reader.upload().any()
    assert reader.client.budget.spent == 0


def test_a_graph_cannot_make_a_device_with_no_data_send_anything(reader, monkeypatch):
    monkeypatch.setattr(OnnxGraph, "run", lambda _, inputs, length, stop: np.ones(length, "f4"))
    reader.offer(TRAINING)
    assert not reader.upload().any()


def test_forgetting_or_opting_out_while_it_computes_is_honoured(reader, monkeypatch):
    on_time = uploading.on_time

    def meanwhile(action):
        monkeypatch.setattr(uploading, "on_time", lambda *given: (on_time(*given), action())[0])
        reader.click()

    meanwhile(reader.client.forget)
    assert not reader.upload().any()
    meanwhile(lambda: setattr(reader.client, "training", False))
    assert "opted out" in reader.client.participate().reason
    assert len(reader.uploads) == 1


def test_a_days_cost_survives_forgetting_and_leaves_only_with_the_whole_day(
    server, tmp_path, monkeypatch
):
    midnight = (time.time() // DAY + 1) * DAY
    monkeypatch.setattr(time, "time", lambda: midnight + 10)
    each = Device(server, tmp_path, policy=replace(POLICY, renew_days=2))
    browse(each.client, 2)
    each.offer(TRAINING)
    each.upload()
    each.client.forget()
    spent = each.client.budget.spent
    for days, expected in [(2.99, spent), (3.01, 0)]:
        monkeypatch.setattr(time, "time", lambda days=days: midnight + days * DAY)
        assert (each.client.budget.spent, each.client.budget.lifetime_epsilon) == (expected, spent)
    assert spent > 0


def test_a_lifetime_budget_keeps_one_total_that_shows_no_days(reader, monkeypatch):
    start = time.time()
    for day in range(3):
        monkeypatch.setattr(time, "time", lambda day=day: start + day * DAY)
        reader.offer()
        reader.upload()
    with reader.client._store.reading() as db:
        assert db.execute("SELECT windows FROM upload_days").fetchall() == [(3,)]
        assert db.execute("SELECT count() FROM open_tasks").fetchone() == (1,)


def test_recall_has_its_own_reserve_whatever_uploads_cost(server, tmp_path):
    policy, query = replace(POLICY, recall_epsilon=0.7), query_mechanism(Budget(0.7, 1e-6), 120)

    def recalls(store):
        for count in range(99):
            with store.writing() as db:
                try:
                    assert DeviceLedger(db, policy).charge(query, bytes([count]), is_recall=True)
                except RefusalError:
                    return count

    idle, busy = Device(server, tmp_path, "idle"), Device(server, tmp_path, "busy")
    busy.client.policy = SimpleNamespace(**vars(POLICY) | {"budget": POLICY.budget})
    busy.client.policy.recall_reserve = policy.recall_reserve  # with the whole catalogue synced
    carried = []
    for number in range(4):
        busy.offer(seconds=100 + number, variance=7000)
        busy.click()
        carried.append(busy.upload().any())
    assert carried[0] > carried[-1]
    assert recalls(idle.client._store) == recalls(busy.client._store) == 3
    assert busy.client.budget.spent <= 2


def test_after_a_change_of_policy_a_cohort_is_not_told_what_uploads_cost(reader):
    reader.offer(variance=3200)  # nearly the whole budget
    reader.click()
    assert reader.upload().any()
    with reader.client._store.writing() as db:
        ledger, mechanism = DeviceLedger(db, Policy()), Config().plan(100, 9).calibrate(100)
        answers = [ledger.charge(mechanism, bytes([number])) for number in range(8)]
        assert not answers[-1]
        assert ledger.spending().spent <= 2


def test_start_uploads_on_its_timer_whatever_is_clicked_or_reported(reader):
    reader.client.policy = replace(POLICY, compute_seconds=0.05)
    phase = int.from_bytes(reader.client._device().public_key[:4], "little") / 2**32
    ticks = []

    def participate():
        ticks.append(time.time())
        return Client.participate(reader.client)

    reader.client.participate = participate
    reader.client.start(every=1, report=lambda _: time.sleep(2))
    while len(reader.uploads) < 3:
        reader.click()
        time.sleep(0.1)
    reader.client.close()
    # It may wake late on a busy machine, but never for a click.
    assert np.diff(np.floor(np.array(ticks) - phase + 0.01)).tolist()[:2] == [1, 1]


def test_a_pinned_device_refuses_a_cohort_and_a_key_must_be_one(server):
    outcome = device(*server, "pinned", POLICY).participate(wait=1)
    assert (outcome.status, "pins a helper" in outcome.reason) == ("refused", True)
    assert Policy(helper=f" {POLICY.helper.upper()}\n").helper == POLICY.helper
    for wrong in ("PUBLIC KEY", "", 7, bytes(32)):
        with pytest.raises(InputError, match="64 hexadecimal digits"):
            Policy(helper=wrong)
