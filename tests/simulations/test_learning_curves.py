"""history.csv, the callback and TensorBoard."""

import csv
import math

import dp_accounting
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fednews.shared.errors import InputError
from fednews.simulations import load_run, simulate
from fednews.simulations.flower.curve import FlowerCurve
from scenes import exact, trained_weights


class CutShortError(Exception):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"rounds": 3, "min_cohort": 5, "trending_share": 0},
        {"rounds": 2, "min_cohort": 5, "trending_share": 0, "model": "lstur", "max_history": 4},
        {"rounds": 2, "method": "fedrec", "model": "nrms", "max_history": 4},
        {"epochs": 2, "method": "central", "model": "lstur", "max_history": 4, "trending_share": 0},
    ],
    ids=["private", "private with dropout", "fedrec", "central with dropout"],
)
def test_scoring_every_round_changes_neither_weights_nor_epsilon(
    small_data, encoder, tmp_path, options
):
    plain = simulate(small_data, tmp_path / "plain", exact(encoder, seed=0, **options))
    watched = simulate(
        small_data, tmp_path / "seen", exact(encoder, seed=0, eval_every=1, **options)
    )
    assert np.array_equal(trained_weights(tmp_path / "plain"), trained_weights(tmp_path / "seen"))
    assert watched["privacy"] == plain["privacy"]
    assert load_run(tmp_path / "plain").history.is_empty()
    history = load_run(tmp_path / "seen").history
    assert history["round"].to_list() == list(range(plain["rounds"] + 1))
    last = history.row(-1, named=True)
    assert last["auc"] == pytest.approx(plain["metrics"]["auc"], abs=1e-9)
    assert round(last["bytes_per_reader"]) == plain["cost"]["bytes_per_reader"] > 0
    assert last["epsilon"] == plain["privacy"].get(
        "epsilon_of_training", plain["privacy"]["epsilon"]
    )


@pytest.mark.parametrize("method", ["private", "central-dp"])
def test_epsilon_so_far_is_what_an_outside_accountant_finds(data, encoder, tmp_path, method):
    rows = []
    config = exact(encoder, method=method, rounds=4, trending_share=0, eval_every=1)
    report = simulate(data, tmp_path, config, callback=rows.append)
    event = dp_accounting.GaussianDpEvent(report["privacy"]["noise_multiplier"])
    if method == "central-dp":
        event = dp_accounting.PoissonSampledDpEvent(0.2, event)
    for row in rows[1:]:
        tight = dp_accounting.pld.PLDAccountant().compose(event, row["round"]).get_epsilon(1e-6)
        assert tight <= row["epsilon"] < 1.1 * tight
    per_round = report["cost"]["client_updates"] * report["cost"]["bytes_per_client_round"] // 4
    assert [row["bytes"] for row in rows] == [done * per_round for done in range(5)]


def test_the_command_prints_the_curve_and_tensorboard_reads_it(data, encoder, tmp_path, fednews):
    flags = ["--data", data, "--out", tmp_path / "run", "--encoder", encoder, "--rounds", 5]
    output = fednews("simulate", *flags, "--eval-every", 2, "--tensorboard", tmp_path / "board")
    with (tmp_path / "run" / "history.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["round"] for row in rows] == ["0", "2", "4", "5"]
    assert f"Round 4 of 5: AUC {100 * float(rows[2]['auc']):.2f}" in output
    assert "outside the privacy guarantee" in output
    scalars = EventAccumulator(str(tmp_path / "board")).Reload().Scalars("accuracy/auc")
    expected = {int(row["round"]): float(row["auc"]) for row in rows}
    assert {each.step: each.value for each in scalars} == pytest.approx(expected)
    fednews("simulate", *flags, "--overwrite")
    assert not (tmp_path / "run" / "history.csv").exists()
    inside = ["--overwrite", "--tensorboard", tmp_path / "run" / "board"]
    assert "must be outside" in fednews("simulate", *flags, *inside, status=2)


def test_a_resumed_run_keeps_its_earlier_rows(data, encoder, tmp_path):
    def stop(row):
        if row["round"] == 2:
            raise CutShortError

    config = exact(encoder, seed=0, trending_share=0, eval_every=1)
    simulate(data, tmp_path / "whole", config)
    with pytest.raises(CutShortError):
        simulate(data, tmp_path / "cut", config, callback=stop)
    simulate(data, tmp_path / "cut", config)
    assert load_run(tmp_path / "cut").history.equals(load_run(tmp_path / "whole").history)


def test_a_callback_alone_gets_about_ten_rows_in_flowers_form(data, encoder, tmp_path):
    lines = []
    curve = FlowerCurve(lines.append)
    config = exact(encoder, rounds=20, epsilon=math.inf, trending_share=0)
    simulate(data, tmp_path, config, callback=curve.add)
    curve.finish()
    assert [line for line in lines if "ROUND" in line] == [
        f"[ROUND {n}/20]" for n in range(2, 21, 2)
    ]
    assert "ServerApp-side Evaluate Metrics:\n{ 0: {" in lines[-1]
    with pytest.raises(InputError, match="must be a function"):
        simulate(data, tmp_path / "other", config, callback="wandb")
