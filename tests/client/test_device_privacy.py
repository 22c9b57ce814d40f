"""What an SDK device gives away: to a server that watches, and to one that asks too much."""

import math
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
from onnx import TensorProto, helper, load_from_string, numpy_helper

from fednews.client import Client
from fednews.client.feed.model import Model
from fednews.shared.protocol import wire
from fednews.shared.protocol.rounds import COUNTER_SHARE
from gateway_scenes import (
    EXACT,
    POLICY,
    await_status,
    browse,
    cohort_totals,
    device,
    devices,
    graph_of,
    relaying,
    together,
    vector_of,
)
from local_gateway import before_sending, serving
from scenes import make_plan


@pytest.fixture
def scene(state):
    """A device behind a relay, and the mechanism that the real server would use."""
    with serving(state.folder) as address, relaying(address) as relay:
        client = device(state, relay.address)
        browse(client, 2)
        yield relay, client, wire.decode_mechanism(client._connection.look().offer.mechanism)


def reopen(client, policy=POLICY):
    return Client.open(client._store.path, client._connection._server()._server, policy=policy)


def frames(relay):
    return sum(method == "Participate" for method, _ in relay.sent)


def fragile_graph(state, client):
    """An update graph that gives 100 in every place, and fails for a reader with two clicks."""
    published = client._current()
    model = load_from_string(graph_of(state, client, "update_graph"))
    table = np.full((2, len(published.model.weights) + 3), 100, np.float32)
    nodes = [
        helper.make_node("ReduceSum", ["clicked"], ["count"], keepdims=0),
        helper.make_node("Cast", ["count"], ["index"], to=TensorProto.INT64),
        helper.make_node("Gather", ["table", "index"], [model.graph.output[0].name]),
    ]
    constants = [numpy_helper.from_array(table, "table")]
    model.graph.CopyFrom(
        helper.make_graph(nodes, "g", model.graph.input, model.graph.output, constants)
    )
    return model.SerializeToString()


def test_requests_are_the_same_with_any_clicks_none_or_a_graph_that_fails_on_them(state, capfd):
    impressions = [0, 1, 1, 2, 5, 30]
    with ExitStack() as stack:
        address = stack.enter_context(serving(state.folder, epsilon=math.inf, rounds=1))
        relays = [stack.enter_context(relaying(address)) for _ in impressions]
        clients = [device(state, r.address, f"d{i}", EXACT) for i, r in enumerate(relays)]
        for client, relay, count in zip(clients, relays, impressions, strict=True):
            browse(client, count)
            relay.swap_graph(update_graph=fragile_graph(state, client))
        outcomes = together(clients)
        await_status(state, "rounds_closed", 1)
    assert [outcome.status for outcome in outcomes] == ["contributed"] * 6
    assert all(relay.sent == relays[0].sent for relay in relays)
    assert frames(relays[0]) == 5
    assert "Gather" not in capfd.readouterr().err
    # Two devices clipped what the graph gave them. With no click, or too many, they sent zeros.
    [total] = cohort_totals(state)
    clip = 0.7 * math.hypot(1, COUNTER_SHARE)
    np.testing.assert_allclose(total, 2 * clip / math.sqrt(len(total)), rtol=1e-4)


def test_the_sum_is_of_devices_vectors_but_not_of_late_or_erased_ones(state, monkeypatch):
    with serving(state.folder, epsilon=math.inf, rounds=1) as address:
        late, erased, *others = clients = devices(state, address, policy=EXACT)
        for i, client in enumerate(clients):
            browse(client, i + 1)
        expected, release = sum(map(vector_of, others)), threading.Event()
        assert np.abs(vector_of(late)).max() > 0.05
        slow, update = late._current().model, Model.update
        slow.update = lambda *inputs: release.wait(120) and update(slow, *inputs)
        before_sending(erased, lambda what, _: "join" in what and erased.forget())
        joined, start = [], time.monotonic()
        before_sending(others[0], lambda *_: joined.append(time.monotonic()))
        assert all(together(clients))
        release.set()
        await_status(state, "rounds_closed", 1)
    assert joined[0] - start >= EXACT.compute_seconds
    np.testing.assert_allclose(cohort_totals(state)[0], expected, atol=1e-5)


def test_devices_add_the_noise_that_their_epsilon_needs(state):
    with serving(state.folder, rounds=4) as address:
        clients = devices(state, address)
        for client in clients:
            client.start(every=0.1)
        await_status(state, "rounds_closed", 4)
        for client in clients:
            client.close()
    totals = np.concatenate(cohort_totals(state))  # no clicks, so pure noise
    # Five of the six must carry it all, since one may drop out.
    multiplier = totals.std() * math.sqrt(5 / 6) / (0.7 * math.hypot(1, COUNTER_SHARE))
    accountant = dp_accounting.pld.PLDAccountant()
    accountant.compose(dp_accounting.GaussianDpEvent(multiplier), 4)
    assert 1.55 < accountant.get_epsilon(1e-6) < 2.2  # 1.86, within the error of 800 draws


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda m: replace(m, share_variance=m.share_variance // 32 * 2),
            "over the privacy budget",
        ),
        (lambda m: replace(m, share_variance=0), "noise multiplier 0"),
        (lambda m: make_plan(3, m.length, min_cohort=2).mechanisms[3], "the minimum is 4"),
        (lambda m: make_plan(99, m.length, tolerated_colluders=0).mechanisms[99], "0 colluders"),
        (
            lambda m: replace(make_plan(99, m.length).mechanisms[99], neighbours=2, threshold=1),
            "masks could fail",
        ),
    ],
)
def test_terms_that_are_too_loose_are_refused_in_the_offer_and_in_the_invitation(
    scene, change, reason
):
    relay, client, honest = scene
    relay.invite(change(honest))
    outcome = client.participate()
    assert (outcome.status, frames(relay)) == ("refused", 1)
    assert reason in outcome.reason

    def look(notice):
        notice.offer.mechanism.CopyFrom(wire.encode_mechanism(change(honest)))
        return notice

    relay.look = look
    assert reason in client.participate().reason
    assert (frames(relay), client.budget.rounds) == (1, 0)


def test_each_round_is_on_disk_before_it_is_sent_and_nothing_gives_budget_back(scene, state):
    relay, client, honest = scene
    charged = []
    relay.invite(honest)
    for _ in range(8):
        restarted = reopen(client)
        before_sending(
            restarted, lambda what, _: "keys" in what and charged.append(client.budget.rounds)
        )
        assert restarted.participate().status == "dropped"
        restarted.forget()
    assert charged == [1, 2, 3, 4, 5, 6, 7, 8]
    assert (client.budget.spent, client.budget.left) == pytest.approx((2, 0), abs=1e-3)
    relay.swap_graph(update_graph=fragile_graph(state, client))  # a new model
    sent = frames(relay)
    for policy in (POLICY, replace(POLICY, epsilon=1)):
        assert "over the privacy budget" in reopen(client, policy).participate().reason
    assert frames(relay) == sent


def test_processes_that_race_cannot_overspend_and_a_replay_is_refused(scene):
    relay, client, honest = scene
    relay.invite(honest, round_id=b"r" * 16)
    assert reopen(client).participate().status == "dropped"
    assert "replay" in reopen(client).participate().reason
    # Six copies pass the offer together, and the budget has room for one of them.
    relay.invite(replace(honest, share_variance=honest.share_variance // 12 * 2))
    copies, barrier = [reopen(client) for _ in range(6)], threading.Barrier(6, timeout=60)
    for copy in copies:
        before_sending(copy, lambda what, _: "join" in what and barrier.wait())
    assert sorted(outcome.status for outcome in together(copies)) == ["dropped"] + ["refused"] * 5
    assert client.budget.spent <= 2


def test_opting_out_while_waiting_stops_the_round(scene):
    relay, client, honest = scene
    relay.invite(honest)
    before_sending(client, lambda *_: setattr(client, "training", False))
    assert "opted out" in client.participate().reason
    assert (frames(relay), client.budget.rounds) == (1, 0)


def test_a_renewing_budget_shows_its_lifetime_total(scene, monkeypatch):
    relay, client, honest = scene
    relay.invite(replace(honest, share_variance=honest.share_variance // 14 * 2))
    renewing, now = replace(POLICY, renew_days=30), time.time()

    def on_day(day, policy):
        monkeypatch.setattr(
            "fednews.client.ledger.spending.time",
            type("Clock", (), {"time": lambda: now + day * 86_400}),
        )
        return reopen(client, policy).participate().status

    days = [(0, renewing), (29, renewing), (-100, renewing), (31, POLICY), (31, renewing)]
    assert [on_day(*each) for each in days] == ["dropped", *["refused"] * 3, "dropped"]
    budget = reopen(client, renewing).budget
    assert (budget.rounds, budget.lifetime_rounds) == (1, 2)
    accountant = dp_accounting.pld.PLDAccountant()
    accountant.compose(dp_accounting.GaussianDpEvent(honest.noise_multiplier / math.sqrt(7)), 2)
    assert 1 < budget.lifetime_epsilon / accountant.get_epsilon(budget.lifetime_delta) < 1.15
    assert budget.spent < 2 < budget.lifetime_epsilon
