"""A real SuperLink and three SuperNodes on loopback, with TLS and node authentication."""

import sqlite3
import ssl
from contextlib import closing

import httpx
import pytest
from flwr.app import Context, RecordDict

from fednews.shared.errors import InputError
from fednews.simulations.cluster.credentials import create
from fednews.simulations.config import Config
from fednews.simulations.flower import node
from fednews.simulations.mind import read_split
from fednews.simulations.shards import shard
from local_flower import free_port, isolated_environment, kill, run_command, start, wait_until
from scenes import report_of


class Cluster:
    def __init__(self, folder, data):
        self.folder, self.port, self.processes = folder, free_port(), {}
        self.environment = isolated_environment(folder / "home")
        shard(data, folder / "shards", 3)
        create(folder / "keys", 3, "127.0.0.1", self.port, free_port())

    def start(self, name, command, **environment):
        (self.folder / f"{name}.log").write_text("")
        self.processes[name] = start(
            command, self.environment | environment, self.folder / f"{name}.log"
        )

    def start_link(self):
        self.start("link", ["fednews", "cluster", "link", "keys/server"])
        self.wait_to_read("link", "Nodes may join")

    def start_node(self, name):
        self.start(name, ["fednews", "cluster", "node", f"keys/{name}", "--data", f"shards/{name}"])

    def start_run(self, **options):
        command = run_command(
            [], data=self.folder / "shards" / "server", out=self.folder / "run", **options
        )
        self.start("run", command, FLWR_HOME=str(self.folder / "keys" / "server" / "flwr"))

    def wait_to_read(self, name, text):
        def found():
            output = (self.folder / f"{name}.log").read_text()
            assert text in output or "fednews failed" not in output, output
            return text in output

        wait_until(found, 300, f"{text!r} in {self.folder / name}.log")

    def rounds_charged(self, name):
        with closing(sqlite3.connect(self.folder / "keys" / name / "state" / "ledger.db")) as db:
            return db.execute("SELECT count(DISTINCT round_id) FROM charges").fetchone()[0]


@pytest.fixture
def cluster(tmp_path, data):
    cluster = Cluster(tmp_path, data)
    yield cluster
    for process in cluster.processes.values():
        kill(process)


@pytest.mark.slow
def test_a_masked_run_outlives_a_killed_node_and_a_killed_server(cluster, encoder):
    nodes = ["node-0", "node-1", "node-2"]
    # If the killed node is back before it is seen offline, only the deadline ends its stage.
    options = {"encoder": encoder, "rounds": 3, "stage_timeout": 60}
    for name in nodes:
        cluster.start_node(name)
    cluster.start_link()
    trust = ssl.create_default_context(cafile=cluster.folder / "keys" / "node-0" / "authority.pem")
    with httpx.Client(
        base_url=f"https://127.0.0.1:{cluster.port}", verify=trust, trust_env=False
    ) as door:
        for path in (
            "/v1/control/list-nodes",
            "/v1/fleet/..%2Fcontrol%2Flist-nodes",
            "/v1/runtime/get-nodes",
        ):
            assert door.post(path).status_code == 404
        unsigned = door.post(
            "/v1/fleet/pull-messages", headers={"content-type": "application/protobuf"}
        )
        assert unsigned.status_code == 401

    cluster.start_run(**options)
    cluster.wait_to_read("run", "Training")
    wait_until(lambda: cluster.rounds_charged("node-2") == 1, 120, "round 1")
    kill(cluster.processes["node-2"])
    cluster.start_node("node-2")
    cluster.wait_to_read("run", "Round 1: abandoned")

    wait_until(lambda: all(cluster.rounds_charged(name) == 2 for name in nodes), 300, "round 2")
    for name in ("link", "run"):
        kill(cluster.processes[name])
    cluster.start_link()
    cluster.start_run(**options)
    for text in ("Resuming after round 2", "Round 3: 300 devices", "Run written to"):
        cluster.wait_to_read("run", text)

    report = report_of(cluster.folder / "run")
    assert (report["deployed"], report["masked"], report["seeded"]) == (True, True, False)
    assert (report["abandoned_rounds"], report["cost"]["client_updates"]) == (2, 300)
    assert report["metrics"] != report["floor"]
    assert [cluster.rounds_charged(name) for name in nodes] == [3, 3, 3]


def test_shards_part_the_readers_and_leave_the_server_no_training_clicks(data, tmp_path):
    shard(data, tmp_path, 3)
    whole, parts = (
        read_split(data / "train"),
        [read_split(tmp_path / f"node-{i}") for i in range(3)],
    )
    assert sorted(reader for part in parts for reader in part.reader_ids) == whole.reader_ids
    assert sum(map(len, parts)) == len(whole)
    assert {path.name for path in (tmp_path / "server" / "train").iterdir()} == {
        "news.tsv",
        "entity_embedding.vec",
    }


def test_outside_a_simulation_a_node_never_answers_without_masks_or_quotes_its_shard(
    data, tmp_path, capsys
):
    def answer(action, **settings):
        node_config = {"partition-id": 0, "num-partitions": 1, **settings}
        context = Context(1, 1, node_config, RecordDict(), {"data": str(data), "masks": False})
        with pytest.raises(InputError) as refusal:
            node._node(context).answer(action, b"")
        return str(refusal.value)

    assert "a real node's data" in answer("roster")
    own = {"data": str(tmp_path), "state": str(tmp_path / "state")}
    assert "seed" in answer("roster", seed=1, **own)
    assert "without masks" in answer("sum", **own)
    (tmp_path / "news.tsv").write_text("N1\tfood\tbaking\tRye\n")
    (tmp_path / "behaviors.tsv").write_text("1\tU1\t3/4/2024 1:05:09 PM\tN777\tN1-1\n")
    assert "N777" not in answer("roster", **own)
    assert "N777" in capsys.readouterr().err
    with pytest.raises(InputError, match="seed is for simulations"):
        Config(seed=0).deployed()
