"""The CUDA path: on a GPU if there is one, and else on a pretend one."""

import json
import math

import numpy as np
import pytest
import torch

import gpu as gpu_benchmark
from fednews.server.config.presets import MODELS
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.simulations.article_files import read_article_file
from fednews.simulations.benchmark.grid import Grid
from fednews.simulations.config import Config
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.evaluation import evaluate
from fednews.simulations.exposure import attack_clicks
from fednews.simulations.report.folder import benchmark
from fednews.simulations.simulation import simulate
from gateway_scenes import EXACT, await_status, browse, devices, together
from local_gateway import serving
from pretend_gpu import pretend_gpu
from real_gpu import RealGpu
from scenes import trained_weights

HAS_GPU = torch.cuda.is_available()
METHODS = {
    "private": {"rounds": 2, "min_cohort": 10},
    "local": {"rounds": 1, "min_cohort": 10},
    "central": {"epochs": 1, "min_cohort": 10},
    "central-dp": {"rounds": 1},
    "fedrec": {"rounds": 1, "sample_rate": 0.1},
    "efficient-fedrec": {"rounds": 1, "group_size": 4, "encoder_layers": 1},
}


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("FEDNEWS_CACHE", str(tmp_path / "cache"))  # so that the encoder runs too
    with RealGpu() if HAS_GPU else pretend_gpu() as card:
        yield card


def config_of(encoder, method, **options):
    small = {"encoder": encoder, "method": method, "max_history": 4, "max_impressions": 2}
    return Config(**small | METHODS[method] | options)


@pytest.mark.skipif(HAS_GPU, reason="it tests the pretence")
def test_it_refuses_what_cuda_would(gpu):
    there, here = torch.ones(2, 2, device="cuda"), torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="both cuda and cpu"):
        there @ here
    with pytest.raises(TypeError, match="to numpy"):
        (there + 1).numpy()
    with torch.autocast("cpu", torch.bfloat16):
        assert (there @ there).softmax(0).dtype == torch.float32
        assert (here @ here).softmax(0).dtype == torch.bfloat16
    assert (there[torch.tensor([1])].is_cuda, there.cpu().is_cuda) == (True, False)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((method, {}) for method in METHODS),
        ("private", {"masks": True, "encoder_layers": 1, "directions": 3}),
        ("private", {"model": "nrms", "rounds": 1}),
        ("central-dp", {"model": "lstur", "local_steps": 2, "sample_rate": 0.1}),
        *(("central", {"model": model}) for model in MODELS if model != "timely"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.get("model", len(value)),
)
def test_every_method_and_model_trains_and_is_scored(
    gpu, small_data, encoder, tmp_path, method, options
):
    report = simulate(small_data, tmp_path / "run", config_of(encoder, method, **options))
    assert report["hardware"] == {"device": "cuda", "precision": "bf16"}
    assert gpu.kernels[torch.bfloat16] > 0
    if not options:
        scored = evaluate(tmp_path / "run", small_data / "dev")
        assert scored["auc"] == pytest.approx(report["metrics"]["auc"], abs=1e-3)


@pytest.mark.parametrize("layers", [0, 1])
def test_a_run_resumes_and_ends_where_the_cpus_does(
    gpu, small_data, encoder, tmp_path, monkeypatch, layers
):
    options = {"seed": 0, "precision": "fp32", "encoder_layers": layers}
    simulate(small_data, tmp_path / "cpu", config_of(encoder, "private", device="cpu", **options))
    assert not gpu.is_started

    def stop_before_the_last_round(_, round_):
        if round_.query.number:
            raise KeyboardInterrupt

    config = config_of(encoder, "private", **options)
    with monkeypatch.context() as patch:
        patch.setattr(InProcess, "wait_for", stop_before_the_last_round)
        with pytest.raises(KeyboardInterrupt):
            simulate(small_data, tmp_path / "cuda", config)
    simulate(small_data, tmp_path / "cuda", config)
    assert gpu.is_started
    on_cpu, on_cuda = (trained_weights(tmp_path / name) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(on_cuda, on_cpu, atol=1e-3)


def test_the_cpu_never_starts_cuda(gpu, small_data, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # to libraries too
    for method in ("central", "central-dp", "fedrec"):
        simulate(small_data, tmp_path / method, config_of(encoder, method, device="cpu"))
    simulate(small_data, tmp_path / "own", config_of(encoder, "central", device="cpu", model="npa"))
    catalogue = read_article_file(small_data / "train" / "news.tsv")
    with serving(tmp_path / "state", catalogue, encoder=encoder, device="cpu"):
        pass
    evaluate(tmp_path / "central", small_data / "dev", protocol="replay", device="cpu")
    options = {"encoder": encoder, "device": "cpu", "min_cohort": 10, "rounds": 1}
    grid = Grid(seeds=1, audit_trials=0, options=options, grid=[{}])
    assert benchmark(small_data, tmp_path / "report", grid)["failed_cells"] == 0
    assert not gpu.is_started


def test_the_attack_on_clicks_runs(gpu, small_data, encoder):
    views = attack_clicks(small_data, config_of(encoder, "private", group_size=5, seed=0))
    assert views[1]["told_apart"] > 0.6


def test_a_server_publishes_trains_and_restarts(gpu, small_data, encoder, tmp_path):
    catalogue = read_article_file(small_data / "train" / "news.tsv")
    options = {"encoder": encoder, "encoder_layers": 1, "epoch_rounds": 1, "recall": True}
    options |= {"population": 6, "min_cohort": 4, "horizon": "1d", "epsilon": math.inf}
    with serving(tmp_path / "state", catalogue, **options) as address:
        state = State.open(tmp_path / "state")
        clients = devices(state, address, policy=EXACT)
        browse(clients[0], 2)
        assert all(together(clients))
        await_status(state, "version", 1)
    with serving(state.folder) as address:
        [client] = devices(state, address, 1)
        client.sync()
        assert (client.model_version, status(state)["held_up"]) == (1, {})
    assert gpu.kernels[torch.float32] > 0


@pytest.mark.slow
def test_the_gpu_benchmark_runs_to_its_end(gpu, capsys):
    gpu_benchmark.measure("cuda", small=True)
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    workloads = [line["reference workload"] for line in lines[:2]]
    assert [(each["device"], each["precision"]) for each in workloads] == [
        ("cuda", "fp32"),
        ("cuda", "bf16"),
    ]
    assert lines[2]["against the CPU"]["relative_error"] < 1e-4
    assert len(lines) == 5
