"""`flwr run` on a real SuperLink and Ray, against the same run in process."""

from pathlib import Path

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from fednews.server.flower.transport import FlowerTransport
from fednews.simulations import load_run
from fednews.simulations.flower import node, simulated_node
from fednews.simulations.flower.simulated_node import SimulatedNode
from fednews.simulations.simulation import simulate
from local_flower import simulator
from scenes import exact, report_of, trained_weights, without_clicks

TRENDING = {"min_cohort": 20, "trending_window": "6h"}


@pytest.fixture(scope="module")
def flower(tmp_path_factory):
    with simulator(tmp_path_factory.mktemp("flower")) as started:
        yield started


@pytest.fixture
def both(flower, encoder, tmp_path):
    def run(data, **options):
        config = exact(encoder, **options)
        simulate(data, tmp_path / "process", config)
        output = flower.run(
            3, data=data, out=tmp_path / "flower", **config.model_dump(exclude_unset=True)
        )
        assert "Run written to" in output, output
        assert ("[ROUND 2/4]" in output) == bool(config.eval_every)
        assert "No additional application dependencies needed installation" in output
        return tmp_path / "flower", tmp_path / "process"

    return run


class DirectGrid:
    """Hands messages to simulated nodes in this process. Starting Ray takes most of a minute."""

    def __init__(self, run_config):
        self.replies = {}
        partitions = [{"partition-id": i, "num-partitions": 3} for i in range(3)]
        self.contexts = [
            Context(1, i, p, RecordDict(), run_config) for i, p in enumerate(partitions)
        ]

    def get_node_ids(self):
        return range(3)

    def push_messages(self, messages):
        for message in messages:
            if len(self.replies) % 5 == 4:  # as if another of Ray's workers got this one
                simulated_node._held.clear()
            message.metadata.__dict__["_message_id"] = name = str(len(self.replies))
            self.replies[name] = node.handle(message, self.contexts[message.metadata.dst_node_id])
            yield name

    def pull_messages(self, names):
        return [self.replies[name] for name in names]


@pytest.fixture
def both_without_ray(encoder, tmp_path, monkeypatch):
    for name in ("task_id", "run_id", "node_id"):
        monkeypatch.setattr(TaskIdentity, f"_{name}", 1)
    monkeypatch.setattr(node, "_node", SimulatedNode)

    def run(data, **options):
        config = exact(encoder, **options)
        simulate(data, tmp_path / "process", config)
        grid = DirectGrid({"data": str(data), **config.model_dump(exclude_unset=True)})
        simulate(
            data,
            tmp_path / "flower",
            config,
            connect=lambda: FlowerTransport(grid, config, print, config.seed),
        )
        return tmp_path / "flower", tmp_path / "process"

    return run


@pytest.mark.slow
def test_a_seed_gives_the_same_weights_and_curve(both, data):
    options = {"rounds": 4, "max_participations": 3, "max_cohort": 120, "eval_every": 2}
    runs = both(data, seed=0, **options, **TRENDING)
    curves = [load_run(run).history.to_numpy() for run in runs]
    np.testing.assert_allclose(*curves, rtol=1e-3)
    by_flower, in_process = map(trained_weights, runs)
    assert np.abs(in_process).max() > 0.01
    np.testing.assert_allclose(by_flower, in_process, atol=2e-6)
    assert report_of(runs[0])["cost"]["client_updates"] == 900
    assert report_of(runs[0])["replay"]["contributions"] > 50
    assert report_of(runs[0])["replay"] == pytest.approx(report_of(runs[1])["replay"], abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"dropout_rate": 0.05, "dropout_by": "activity", **TRENDING},
        {"aggregation": "helper", "availability": "visits", "stragglers": 0.1},
    ],
    ids=["cohort", "helper"],
)
def test_a_seed_gives_the_same_noise_and_rounding_on_nodes(both_without_ray, data, options):
    runs = both_without_ray(data, seed=0, rounds=2, **options)
    np.testing.assert_allclose(*map(trained_weights, runs), atol=1e-4)
    by_flower, in_process = map(report_of, runs)
    assert by_flower["privacy"] == in_process["privacy"]
    assert by_flower["replay"]["contributions"] > 20
    assert by_flower["replay"] == pytest.approx(in_process["replay"], abs=1e-4)


def test_masks_and_dropouts_give_the_same_weights_too(both_without_ray, data):
    options = {"rounds": 3, "max_participations": 1, "max_cohort": 25, **TRENDING}
    runs = both_without_ray(data, masks=True, dropout_rate=0.1, seed=0, **options)
    assert 150 < report_of(runs[0])["cost"]["client_updates"] < 300
    # Each device's seeded noise is the same wherever it is hosted.
    np.testing.assert_allclose(*map(trained_weights, runs), atol=1e-6)
    assert report_of(runs[0])["replay"]["contributions"] > 20
    assert report_of(runs[0])["replay"] == pytest.approx(report_of(runs[1])["replay"], abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "central-dp", "model": "lstur", "optimiser": "momentum", "sample_rate": 0.5},
        {"method": "fedrec", "sample_rate": 0.3},
        {"method": "fedprox", "model": "nrms", "stragglers": 0.3, "attendance": "log"},
        {"method": "dp-ftrl", "cohorts_by": "taste", "sample_rate": 0.5},
        {
            "method": "private",
            "model": "nrms",
            "optimiser": "momentum",
            "min_cohort": 5,
            "trending_share": 0,
        },
        {
            "method": "efficient-fedrec",
            "encoder_layers": 0,
            "group_size": 9,
            "optimiser": "momentum",
            "masks": True,
        },
    ],
    ids=lambda options: options["method"],
)
def test_the_published_methods_give_the_same_weights(both_without_ray, small_data, options):
    small = {"rounds": 2, "max_history": 6, "seed": 0, "learning_rate": 0.1}
    runs = both_without_ray(small_data, **small, **options)
    np.testing.assert_allclose(*map(trained_weights, runs), atol=1e-5)
    by_flower, in_process = map(report_of, runs)
    assert by_flower["privacy"] == in_process["privacy"]
    assert by_flower["cost"]["client_updates"] == in_process["cost"]["client_updates"] > 0


@pytest.mark.slow
def test_a_nodes_failure_is_plain_in_the_output(flower, data, encoder, tmp_path, fednews):
    fednews("flower-app", tmp_path / "app")  # as someone with only a wheel would
    broken = without_clicks(data, tmp_path / "data")
    (broken / "train" / "behaviors.tsv").write_text("1\tU1\n")
    output = flower.run(app=tmp_path / "app", data=broken, out=tmp_path / "run", encoder=encoder)
    assert "fednews failed" in output
    assert "behaviors.tsv, line 1: expected 5 tab-separated fields" in output
    assert not (tmp_path / "run").exists()


def test_a_method_of_ones_own_runs_on_nodes_as_in_one_process(both_without_ray, data):
    example = Path(__file__).parents[2] / "examples" / "own_method.py"
    runs = both_without_ray(
        data, method=f"{example}:AdaptiveClipping", seed=0, rounds=3, quantile=0.8
    )
    np.testing.assert_allclose(*map(trained_weights, runs), atol=1e-4)
    assert report_of(runs[0])["method"] == "adaptive-clipping"
