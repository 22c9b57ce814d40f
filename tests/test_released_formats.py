"""What users stored with a released fednews still opens. released/write.py wrote the files."""

import json
import shutil
import sqlite3
import ssl
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fednews.client import Client, InputError, Policy
from fednews.client.ledger.on_node import StoredLedger
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.simulations.benchmark import cells
from fednews.simulations.cluster.credentials import read_settings
from fednews.simulations.config import Config
from fednews.simulations.evaluation import evaluate
from fednews.simulations.simulation import simulate
from gateway_scenes import POLICY, await_status, devices, together, vector_of
from local_gateway import serving
from scenes import make_plan, report_of, trained_weights

RELEASES = [path.parent for path in Path(__file__).with_name("released").glob("*/expected.json")]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    """A release's files, with the paths in them changed as if they had been written here."""
    folder = shutil.copytree(request.param, tmp_path / "stored")
    first_home = json.loads((folder / "expected.json").read_text())["folder"]
    for path in [*folder.glob("*/run.json"), *folder.glob("*/config.toml")]:
        path.write_text(path.read_text().replace(first_home, str(folder)))
    for path in [*folder.rglob("weights.safetensors"), *folder.rglob("checkpoint.safetensors")]:
        with safe_open(path, "pt") as file:
            description = file.metadata()["fednews"].replace(first_home, str(folder))
        save_file(load_file(path), path, {"fednews": description})
    return folder


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


@pytest.mark.parametrize("name", ["run", "declared-run", "one-split-run", "careless-run"])
def test_a_run_scores_as_it_did(stored, name):
    report = report_of(stored / name)
    result = evaluate(stored / name, report["data"])
    assert {key: result[key] for key in report["metrics"]} == pytest.approx(report["metrics"], 1e-3)
    assert result["by_articles"]


def test_a_run_is_replayed_and_its_settings_repeat_it(stored, expected, tmp_path):
    replayed = evaluate(stored / "run", stored / "data", protocol="replay")
    assert replayed["auc"] == pytest.approx(expected["replay_auc"], abs=1e-3)
    simulate(stored / "data", tmp_path / "again", Config.resolve(stored / "run" / "config.toml"))
    again, before = trained_weights(tmp_path / "again"), trained_weights(stored / "run")
    np.testing.assert_allclose(again, before, atol=1e-3)


def test_settings_that_were_never_read_load_but_start_no_new_run(stored, tmp_path):
    config = Config.resolve(stored / "careless-run" / "config.toml")
    assert evaluate(stored / "careless-run", stored / "data", protocol="replay")["windows"]
    with pytest.raises(InputError, match="would change nothing"):
        simulate(stored / "data", tmp_path / "again", config)


def test_damaged_weights_are_refused_even_without_a_checksum(stored):
    path = stored / "run" / "weights.safetensors"
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    middle = (start + len(content)) // 2
    path.write_bytes(content[:middle].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match="damaged"):
        evaluate(stored / "run", stored / "data")


def test_an_interrupted_run_goes_on_to_the_same_end(stored):
    # As its command did, it names no model, and the default has changed since.
    config = Config.resolve(stored / "run" / "config.toml")
    config = Config(**config.model_dump(exclude={"model"}))
    rounds = []
    simulate(
        stored / "data",
        stored / "interrupted",
        config,
        progress=lambda steps, what: rounds.append((what, len(steps))) or steps,
    )
    assert ("Resuming after round 2", 2) in rounds
    resumed, whole = trained_weights(stored / "interrupted"), trained_weights(stored / "run")
    np.testing.assert_allclose(resumed, whole, atol=1e-3)


def test_a_readers_store_keeps_its_clicks_its_feed_and_its_charges(stored, expected, monkeypatch):
    # That release let even a short history choose every place.
    monkeypatch.setattr("fednews.shared.gateway.ranking.PERCENT_A_CLICK", 100)
    for _ in range(2):  # as it is upgraded, and after that
        with Client.open(stored / "device-0.db", policy=Policy(retention_days=1e6)) as client:
            assert client.clicks == expected["clicks"]
            assert [article.id for article in client.recommend(5)] == expected["feed"]
            assert asdict(client.budget) == pytest.approx(expected["budget"] | {"uploads": 0})
            assert vector_of(client).any()


def test_a_server_keeps_its_state_and_trains_on_with_its_old_devices(stored, expected):
    state = State.open(stored / "state")
    facts = status(state)
    same = expected["status"].keys() - {"serving_at", "budgets_run_out", "guarantee"}
    assert {name: facts[name] for name in same} == {name: expected["status"][name] for name in same}
    with serving(state.folder, encoder=str(stored / "encoder")) as address:
        old = Client.open(stored / "device-0.db", address, policy=POLICY)
        new = devices(state, address)[1:]
        assert all(together([old, *new]))
        await_status(state, "version", 2)
    assert old.budget.rounds == 2


def test_a_server_keeps_its_model_until_it_is_told_to_read_ages(stored):
    state = State.open(stored / "state")
    weights = {}
    for model in (None, "timely"):
        with serving(state.folder, encoder=str(stored / "encoder"), model=model) as address:
            old = Client.open(stored / "device-0.db", address, policy=POLICY)
            old.sync()
            weights[model] = old._current().model.weights
            assert len(old.recommend(5)) == 5
            old.close()
    assert np.array_equal(weights["timely"][:100], np.append(weights[None][:94], np.zeros(6)))


def test_a_nodes_ledger_still_refuses_what_was_spent(stored):
    ledger = StoredLedger(stored / "ledger.db", Policy().budget, ["second", "first"])
    [mechanism] = make_plan(rounds=2).mechanisms.values()
    assert ledger.charge(np.array([0, 1]), mechanism, b"two").tolist() == []
    assert ledger.charge(np.array([0, 1]), mechanism, b"three").tolist() == [0]


def test_a_clusters_folders_hold_their_addresses_and_certificates(stored):
    server = stored / "cluster" / "server"
    assert read_settings(server, "server")["control_port"] == 9093
    assert read_settings(stored / "cluster" / "node-0", "node")["server"] == "news.example:9092"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server / "server.pem", server / "server.key")


def test_a_reports_cells_open(stored):
    folder = stored / "report" / "cells"
    results = [cells.load(folder, path.stem) for path in folder.glob("*.npz")]
    assert len(results) == 3
    for result in results:
        auc = result.by_reader["static"].sum() / result.by_reader["impressions"].sum()
        assert auc == pytest.approx(result.facts["static"]["auc"])


def test_a_format_from_before_the_first_release_is_refused_and_left_alone(stored):
    with closing(sqlite3.connect(stored / "device-0.db")) as db:
        db.execute("PRAGMA user_version = 1")
    before = (stored / "device-0.db").read_bytes()
    with pytest.raises(InputError, match="no release"):
        Client.open(stored / "device-0.db")
    assert (stored / "device-0.db").read_bytes() == before
