import os
import signal
import sys
import time

import numpy as np
import pytest

from fednews.server.recommending.weights_file import read_weights
from fednews.shared.errors import InputError
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.simulation import simulate
from local_flower import kill, start, wait_until
from scenes import exact, report_of, trained_weights


def tally(run):
    path = run.with_name(f"{run.name}.unfinished") / "checkpoint.safetensors"
    return read_weights(path)[0]["tally"] if path.exists() else {"charged": 0}


def interrupt(monkeypatch, method, number):
    original = getattr(InProcess, method)

    def stop(self, round_):
        result = original(self, round_)
        if round_.query.number == number:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(InProcess, method, stop)


@pytest.mark.parametrize("layers", [0, 1])
def test_a_run_stopped_between_rounds_ends_as_if_it_never_was(
    data, encoder, tmp_path, monkeypatch, layers
):
    trained_layers = {"encoder_layers": 1, "encoder_learning_rate": 0.01} if layers else {}
    config = exact(encoder, seed=0, rounds=4, **trained_layers)
    whole = simulate(data, tmp_path / "whole", config)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        interrupt(patch, "wait_for", 2)
        simulate(data, tmp_path / "resumed", config)
    resumed = simulate(data, tmp_path / "resumed", config)
    assert np.array_equal(
        trained_weights(tmp_path / "resumed"), trained_weights(tmp_path / "whole")
    )
    assert (resumed["floor"], resumed["metrics"]) == (whole["floor"], whole["metrics"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "whole"]


def test_a_round_whose_sum_was_seen_stays_charged(data, encoder, tmp_path, monkeypatch):
    config, run = exact(encoder, rounds=4), tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        interrupt(patch, "collect", 1)
        simulate(data, run, config)
    with pytest.raises(InputError, match="unfinished run with another epsilon"):
        simulate(data, run, exact(encoder, rounds=4, epsilon=3))
    report = simulate(data, run, config)
    assert (report["abandoned_rounds"], report["cost"]["client_updates"]) == (1, 3 * 300)


def test_a_run_goes_on_after_kill_9_at_random_points(data, encoder, tmp_path):
    run, rng = tmp_path / "run", np.random.default_rng(0)
    config = exact(encoder, rounds=50)
    (tmp_path / "config.toml").write_text(config.to_toml())
    command = [sys.executable, "-c", "from fednews.simulations.cli import main; main()", "simulate"]
    command += ["--data", data, "--out", run, "--config", tmp_path / "config.toml"]
    history = [tally(run)]
    for attempt in range(3):
        process = start(command, os.environ, tmp_path / "log")
        try:
            wait_until(lambda: tally(run)["charged"] > history[-1]["charged"], 120, "a round")
            if attempt == 0:
                process.send_signal(signal.SIGSTOP)  # so that it cannot finish meanwhile
                with pytest.raises(InputError, match="another process"):
                    simulate(data, run, config)
            time.sleep(rng.uniform(0, 0.1))
        finally:
            kill(process)
        history.append(tally(run))
        assert not run.exists()
    simulate(data, run, config)
    lost = history[-1]["charged"] - history[-1]["completed"]
    assert report_of(run)["abandoned_rounds"] == lost <= 3
    assert report_of(run)["cost"]["client_updates"] == 300 * (50 - lost)
