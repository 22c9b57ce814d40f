"""`fednews serve` as its operator sees it."""

import json
import math
import signal
import subprocess
import time
import urllib.request
from dataclasses import replace
from datetime import datetime

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from fednews.client import InputError
from fednews.server.service import articles, roster
from fednews.server.service.endpoint import Endpoint
from fednews.server.service.rounds.schedule import Slot, begin_cohort
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.shared.gateway.calls import file_name
from fednews.shared.privacy.mechanism import Mechanism
from fednews.simulations.article_files import read_article_file
from fednews.simulations.evaluation import evaluate
from gateway_scenes import (
    EXACT,
    POLICY,
    await_round,
    await_status,
    browse,
    cohort_totals,
    device,
    devices,
    together,
    vector_of,
)
from local_flower import free_port, wait_until
from local_gateway import before_sending, drop_out, serving, start_server


def weights_of(client):
    client.sync()
    return client._current().model.weights


def play(state, clients, number):
    await_round(clients[0], number)
    assert all(together(clients))
    await_status(state, "rounds_closed", number + 1)
    wait_until(
        lambda: clients[0].sync() or clients[0].model_version == status(state)["version"],
        60,
        "the model",
    )


def test_rounds_are_momentum_steps_that_outlive_restarts_and_can_be_rolled_back(
    state, fednews, data
):
    port = {"endpoint": Endpoint(f"127.0.0.1:{free_port()}")}
    with serving(state.folder, epsilon=math.inf, rounds=4, **port) as address:
        clients = devices(state, address, policy=EXACT)
        for i, client in enumerate(clients):
            browse(client, i + 1)
        first = np.mean([vector_of(client)[:-3] for client in clients], 0)
        play(state, clients, 0)
        one = weights_of(clients[0])
        np.testing.assert_allclose(one, -0.8 * first, atol=1e-4)

    with serving(state.folder, **port):
        play(state, clients, 1)
        second = cohort_totals(state)[1][:-3] / 6
        np.testing.assert_allclose(
            weights_of(clients[0]), one - 0.6 * (0.5 * first + second), atol=1e-4
        )

        fednews("rollback", "--state", state.folder, "--to", 1)
        wait_until(lambda: np.array_equal(weights_of(clients[0]), one), 60, "the old model")
        play(state, clients, 2)
        third = cohort_totals(state)[2][:-3] / 6
        np.testing.assert_allclose(
            weights_of(clients[0]), one - 0.4 * (0.5 * first + third), atol=1e-4
        )

    facts = json.loads(fednews("status", "--state", state.folder, "--json"))
    assert [each["version"] for each in facts["rounds"]] == [0, 1, 1]
    assert (facts["version"], facts["turns_left"], facts["serving_at"]) == (3, 6, None)
    assert facts["rounds"][0]["quality"]["with_data"] == pytest.approx(1, abs=1e-3)
    assert "floor AUC" in fednews("status", "--state", state.folder)
    assert "no version 9" in fednews("rollback", "--state", state.folder, "--to", 9, status=2)
    assert (
        evaluate(state.model(3), data / "dev")["auc"]
        != evaluate(state.model(0), data / "dev")["auc"]
    )
    with pytest.raises(InputError, match="dim"), serving(state.folder, dim=16):
        pass


def test_cohorts_form_from_who_is_there_and_no_device_has_two_turns(state):
    options = {"population": 20, "horizon": "1d", "gather_seconds": 3, "max_cohort": 8}
    with serving(state.folder, **options) as address:
        *clients, choosy = devices(state, address, 13)
        choosy.policy = replace(POLICY, min_cohort=8)
        for client in clients:
            client.sync()
        drop_out(clients[0], "masked vector")
        assert [outcome.status for outcome in together(clients[:8])] == ["dropped"] + [
            "contributed"
        ] * 7
        *others, left_out = together([*clients[8:], choosy], wait=4)
        assert all(others)
        assert "no cohort formed" in left_out.reason
        await_status(state, "cohorts", {"running": 0, "summed": 2, "abandoned": 0, "discarded": 0})
    with serving(state.folder) as address:  # the round is still open, with the sums it had
        assert "had its turns" in devices(state, address, 1)[0].participate(1).reason
        assert status(state)["training"] == "round 1 has invited 12 of 20"
    with serving(state.folder, horizon="1s"):
        await_status(state, "rounds_closed", 1)
    assert status(state)["rounds"][0]["devices"] == 11


def test_too_many_dropouts_or_a_sum_out_of_bounds_change_no_model(state, monkeypatch):
    with serving(state.folder, stage_timeout=2) as address:
        clients = devices(state, address)
        drop_out(clients[0], "sealed shares")
        before_sending(clients[1], lambda what, _: "sealed" in what and time.sleep(3))
        assert {outcome.status for outcome in together(clients)} == {"dropped"}
        clients = devices(state, address)
        await_round(clients[0], 1)
        poison = np.full(len(weights_of(clients[0])) + 3, 2**30 // 6 + 2**27)
        monkeypatch.setattr(Mechanism, "privatise", lambda *_: poison)
        assert all(together(clients))
        await_status(state, "rounds_closed", 2)
    facts = status(state)
    assert (facts["version"], facts["cohorts"]["abandoned"], facts["cohorts"]["discarded"]) == (
        0,
        1,
        1,
    )


def test_invitations_are_paced_across_the_horizon(state, fednews):
    plan = ["--population", 1_000_000, "--rounds", 90, "--max-participations", 3]
    pace = json.loads(fednews("budget", *plan, "--horizon", "90 days", "--json"))
    assert (pace["hours_between_rounds"], pace["invitations_per_day"]) == (24, 33_333)
    assert pace["days_between_a_devices_turns"] == 30
    assert "with its unit" in fednews("budget", *plan, "--horizon", "90", status=2)

    with serving(
        state.folder, population=12, rounds=4, max_participations=2, horizon="4d"
    ) as address:
        clients = devices(state, address)
        play(state, clients, 0)
        assert "no round is open" in clients[0].participate().reason
    facts = status(state)
    assert facts["training"].startswith("round 2 opens at")
    # Each device has its second and last turn two rounds after its first.
    days = (datetime.fromisoformat(facts["budgets_run_out"]).timestamp() - time.time()) / 86_400
    assert days == pytest.approx(2, abs=0.01)
    settings, identity = ServiceSettings(rounds=4, max_participations=2), bytes(32)
    roster.enrol(state, roster.issue_tokens(state, 1)[0], identity)
    turns = []
    for number in range(8):
        if (slot := Slot(number, 0, None, 0, settings)).has_turn(state, identity):
            turns.append(number)
            begin_cohort(state, slot, 0, [identity])
    assert len(turns) in (4, 5)  # the first comes at once, wherever the device's periods begin
    assert set(np.diff(turns[1:])) == {2}


def test_the_command_reports_health_and_metrics_and_stops_cleanly(state):
    port = free_port()
    with start_server(
        state.folder, "--metrics", f"127.0.0.1:{port}", stderr=subprocess.PIPE
    ) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert status(state)["serving_at"] == address
            with pytest.raises(InputError, match="another server"), serving(state.folder):
                pass
            with grpc.insecure_channel(address) as channel:
                health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING
            clients = devices(state, address)
            browse(clients[0], 2)
            play(state, clients, 0)
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
                families = text_string_to_metric_families(page.read().decode())
            samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
            assert samples["fednews_version",] == 1
            assert samples["fednews_calls_total", "OK", "Participate"] == 6

            # A cohort that is under way has been charged, so it is allowed to finish.
            await_round(clients[0], 1)

            def stop(what, _):
                if "sealed" in what:
                    server.terminate()
                    time.sleep(1)

            before_sending(clients[0], stop)
            assert all(together(clients))
            log = server.communicate(timeout=60)[1]
        finally:
            server.kill()
    assert (server.returncode, status(state)["cohorts"]["summed"]) == (0, 2)
    assert [line.split(" ", 2)[2] for line in log.splitlines() if "Metrics" not in line] == [
        "Round 1: a cohort of 6 was summed",
        "Round 1 closed, with 6 devices",
        "Round 2: a cohort of 6 was summed",
        "Stopped",
    ]


def test_encoder_layers_reach_devices_in_new_epochs(data, encoder, tmp_path):
    catalogue = read_article_file(data / "train" / "news.tsv")[:300]
    options = {"encoder": encoder, "encoder_layers": 1, "encoder_learning_rate": 0.01}
    options |= {"population": 6, "min_cohort": 4, "horizon": "1s", "epoch_rounds": 2}
    with serving(tmp_path / "state", catalogue, epsilon=math.inf, **options) as address:
        state = State.open(tmp_path / "state")
        clients = devices(state, address, policy=EXACT)
        for client in clients:
            browse(client, 3)
        manifests = [clients[0]._current().names[0]]
        for number in range(2):
            play(state, clients, number)
            manifests.append(clients[0]._current().names[0])
        assert manifests[0] == manifests[1] != manifests[2]
        assert not weights_of(clients[0])[100:].any()  # the new vectors hold all that was learnt
        assert clients[0]._current().catalogue.gather([catalogue[0].id], 1, {}).appeal.any()


def test_until_training_starts_the_model_is_fitted_again_when_the_catalogue_doubles(state):
    with state.database.reading() as db:
        known = articles.select(db, "standing = 'live'")
    with serving(state.folder) as address:
        [client] = devices(state, address, 1)
        browse(client, 2)
        articles.add(state, [replace(a, id=f"{a.id}b", category="more") for a in known])
        wait_until(lambda: client.sync() or client.model_version == 1, 120, "a new fit")
    assert vector_of(client).any()
    hashed = [path for path in state.folder.glob("files/*") if path.name != "notice"]
    assert all(file_name(path.read_bytes()).hex() == path.name for path in hashed)


def test_the_operator_changes_the_catalogue_and_a_retired_article_stays_retired(
    state, fednews, tmp_path
):
    def run(*words):
        return json.loads(fednews("articles", *words, "--state", state.folder, "--json"))

    file, live = tmp_path / "new.csv", status(state)["articles"]
    file.write_text("id,title,published\na,One,2020-01-01\nb,Two,\nc,Three,\n")
    assert run("add", file)["added"] == 3
    assert run("retire", "b", "--older-than", "1y") == {"retired": 2, "live": live + 1}
    assert "'x'" in fednews("articles", "retire", "c", "x", "--state", state.folder, status=2)
    with serving(state.folder, read_article_file(file)):
        assert run("add", file) == {
            "added": 0,
            "corrected": 0,
            "unchanged": 1,
            "still_retired": 2,
            "live": live + 1,
        }
    assert run("add", file, "--restore")["live"] == live + 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--listen", "0.0.0.0:0"], "needs TLS"),
        (["--start-from", "run"], "set public_logs"),
        (["--method", "central"], "'private' or 'local'"),
        (["--population", 10], "too few readers"),
        (["--horizon", "soon"], "with its unit"),
        ([], "needs a catalogue"),
    ],
)
def test_a_server_that_cannot_start_says_why_and_writes_nothing(
    fednews, tmp_path, words, cause, monkeypatch
):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert cause in fednews("serve", "--state", tmp_path / "state", *words, status=2)
    assert not list(tmp_path.iterdir())


def test_a_later_install_trains_after_the_horizon_and_the_plan_may_change(state):
    with serving(state.folder, rounds=1, horizon="1s") as address:
        first = devices(state, address)
        play(state, first, 0)
        await_round(first[0], 1)
        assert not any(together(first, wait=1))  # a whole budget went into one round
        play(state, [device(state, address, f"second-{i}") for i in range(6)], 1)
    assert status(state)["version"] == 2

    # The operator asks for more. Only the ledgers of the devices that have it say yes.
    with serving(state.folder, rounds=4, epsilon=1.5) as address:
        spent = devices(state, address)
        assert not any(together(spent, wait=1))
        later = [device(state, address, f"third-{i}") for i in range(6)]
        play(state, later, 2)
    assert status(state)["version"] == 3
    assert later[0].budget.spent < 1.5 < spent[0].budget.spent <= 2


def test_status_says_when_too_few_are_online_together_and_what_to_do(state, fednews):
    with serving(state.folder) as address:
        clients = devices(state, address)
        for _ in range(4):
            assert status(state)["advice"] == []
            assert not any(together(clients[:3], wait=0.3))
        wait_until(lambda: status(state)["advice"], 60, "advice")
        assert "--helper" in fednews("status", "--state", state.folder)
        assert "at most 3 have been" in status(state)["advice"][0]
        assert all(together(clients))
        wait_until(lambda: "too thin" not in str(status(state)["advice"]), 60, "the advice to go")
