"""The Flower transport and real nodes' code, joined by a grid that delays and damages messages."""

import shutil

import numpy as np
import pytest
from flwr.app import Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from fednews.server.flower.records import pack
from fednews.server.flower.transport import FlowerTransport
from fednews.shared.errors import InputError
from fednews.simulations.flower.node import handle
from fednews.simulations.shards import shard
from fednews.simulations.simulation import simulate
from scenes import exact

NODES = 8


class UnreliableGrid:
    """`fault` takes a node, how many stages it has been sent and its reply, and gives the reply."""

    def __init__(self, folder, fault):
        self.fault, self.replies, self.stages = fault, {}, np.zeros(NODES, int)
        self.contexts = [
            Context(1, i, self._config(folder, i), RecordDict(), {}) for i in range(NODES)
        ]

    def _config(self, folder, index):
        paths = {"data": folder / f"node-{index}", "state": folder / f"state-{index}"}
        own = {"partition-id": index, "num-partitions": NODES, "min-cohort": 10}
        return {name: str(path) for name, path in paths.items()} | own

    def get_node_ids(self):
        return range(NODES)

    def push_messages(self, messages):
        for message in messages:
            node = message.metadata.dst_node_id
            message.metadata.__dict__["_message_id"] = name = str(len(self.replies))
            self.stages[node] += message.metadata.message_type == "train.stage"
            reply = handle(message, self.contexts[node])
            self.replies[name] = self.fault(node, self.stages[node], message, reply)
            yield name

    def pull_messages(self, names):
        return [self.replies[name] for name in names if self.replies[name]] * 2


@pytest.fixture
def run(data, encoder, tmp_path, monkeypatch):
    for name in ("task_id", "run_id", "node_id"):
        monkeypatch.setattr(TaskIdentity, f"_{name}", 1)
    shard(data, tmp_path / "shards", NODES)

    def train(fault, **options):
        config = exact(
            encoder, rounds=2, max_participations=1, max_cohort=50, min_cohort=10, stage_timeout=0.3
        )
        config = config.model_copy(update={"tolerated_dropouts": 0.45, **options})
        grid, said = UnreliableGrid(tmp_path / "shards", fault), []
        report = simulate(
            tmp_path / "shards" / "server",
            tmp_path / "run",
            config,
            connect=lambda: FlowerTransport(grid, config, said.append),
        )
        return report, "\n".join(said)

    return train


def is_stage(message):
    return message.metadata.message_type == "train.stage"


def test_a_straggler_and_a_garbled_node_are_left_behind_and_come_back(run):
    def fault(node, stage, message, reply):
        if is_stage(message) and (node, stage) == (0, 3):
            return None
        if is_stage(message) and (node, stage) == (1, 2):
            return Message(pack(b"\xff" * 99), reply_to=message)
        return reply

    report, said = run(fault)
    assert "SuperNode 0 dropped out: it did not answer in time" in said
    assert "Round 2: 150 devices" in said
    assert report["abandoned_rounds"] == 0
    assert 150 + 80 < report["cost"]["client_updates"] < 300 - 20


def test_no_round_is_charged_while_too_few_nodes_are_there(run, tmp_path):
    def gone_for_good(node, stage, message, reply):
        return None if node < 5 and stage else reply

    with pytest.raises(InputError, match="gave up waiting for enough SuperNodes for round 2"):
        run(gone_for_good, join_timeout=1.0)
    report, said = run(lambda *arguments: arguments[-1])
    assert ("Round 2: 150 devices" in said, report["abandoned_rounds"]) == (True, 1)


def test_when_budgets_run_out_what_was_trained_is_kept(run, tmp_path):
    def train(**options):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        return run(lambda *arguments: arguments[-1], **options)[0]

    train(rounds=1, epsilon=1.2)
    report = train(max_participations=2)
    assert report["abandoned_rounds"] == 1
    assert "300 devices refused round 2" in report["stopped_early"]
    with pytest.raises(InputError, match="over the privacy budget"):
        train()


def test_real_nodes_refuse_a_seed_and_a_larger_epsilon(run):
    for options, reason in [
        ({"seed": 0}, "seed is for simulations"),
        ({"epsilon": 3}, "allows at most epsilon=2.0"),
    ]:
        with pytest.raises(InputError, match=reason):
            run(lambda *arguments: arguments[-1], **options)


@pytest.mark.parametrize("most", [1, 0], ids=["together", "each alone"])
def test_messages_that_are_too_large_go_one_by_one_or_are_named(run, monkeypatch, most):
    push = UnreliableGrid.push_messages
    monkeypatch.setattr(
        UnreliableGrid,
        "push_messages",
        lambda grid, messages: push(grid, messages) if len(messages) <= most else [],  # a 413
    )
    if most:
        assert run(lambda *given: given[-1])[0]["cost"]["client_updates"] == 300
    else:
        with pytest.raises(InputError, match="too large"):
            run(lambda *given: given[-1])
