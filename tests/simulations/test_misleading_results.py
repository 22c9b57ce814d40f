"""A run says what it really did, or refuses."""

import os
import shutil
import sys
import time
from pathlib import Path

import dp_accounting
import pytest

from fednews.shared.errors import InputError
from fednews.simulations.benchmark.grid import Grid
from fednews.simulations.cli.display import below_floor_text
from fednews.simulations.config import Config
from fednews.simulations.evaluation import evaluate
from fednews.simulations.methods.sampled_gaussian import account
from fednews.simulations.report.folder import benchmark
from fednews.simulations.simulation import simulate
from scenes import exact, trained_weights

METHODS = ["private", "local", "central", "central-dp", "fedrec", "efficient-fedrec"]
MEAN_OF_HISTORY = """
from torch import nn
from fednews.server.models import Architecture, dot_scores
{imports}

class User(nn.Module):
    def __init__(self, dim):
        super().__init__()

    def forward(self, history, candidates):
        return {sign} * dot_scores(history.content().sum(-2), candidates) + candidates.appeal

MODEL = Architecture(None, User, batched={batched})
"""


def own_model(folder, imports="", sign="1", batched=False):
    text = MEAN_OF_HISTORY.format(imports=imports, sign=sign, batched=batched)
    (folder / "mine.py").write_text(text)
    return f"{folder / 'mine.py'}:MODEL"


@pytest.mark.parametrize(
    "words",
    [
        "--method efficient-fedrec --epsilon 0.1",
        "--method fedrec --clip 3",
        "--method fedrec --max-participations 2",
        "--method central --rounds 9",
        "--method central --delta 1e-5",
        "--method central --trending-share 0 --dropout-rate 0.1",
        "--method central-dp --min-cohort 9",
        "--method central-dp --local-learning-rate 0.5",
        "--local-steps 10",
        "--sample-rate 0.5",
        "--epochs 3",
        "--laplace-scale 1",
        "--group-size 5",
        "--layer-dropout 0.1",
        "--optimiser adam --momentum 0.9",
        "--encoder-learning-rate 0.1",
        "--trending-share 0 --trending-window 2h",
        "--model nrms --directions 4",
    ],
)
def test_an_option_that_would_change_nothing_is_refused_before_anything_is_read(
    fednews, tmp_path, words
):
    nowhere = ["--data", tmp_path / "absent", "--encoder", tmp_path / "absent"]
    message = fednews("simulate", *nowhere, "--out", tmp_path / "run", *words.split(), status=2)
    assert words.split()[-2][2:].replace("-", "_") in message
    assert "absent" not in message


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", [None, "attentive", "nrms", "plm-nr"])
def test_a_runs_own_settings_are_never_refused(tmp_path, method, model):
    (tmp_path / "config.toml").write_text(Config.resolve(method=method, model=model).to_toml())
    assert Config.resolve(tmp_path / "config.toml").refuse_unread() is None


def test_a_grid_gives_each_option_to_the_methods_that_read_it(data, tmp_path):
    grid = Grid(grid={"method": ["private", "fedrec"], "epsilon": [1, 4]}, options={"rounds": 3})
    grid.refuse_unread()
    assert [(row.config.epsilon, row.config.rounds) for row in grid.rows()] == [
        (2, 4),
        (1, 3),
        (4, 3),
        (float("inf"), 3),
        (2, 3),
    ]
    for wrong in [
        {"grid": {"method": "efficient-fedrec", "epsilon": [0.5, 2]}},
        {"grid": [{}], "options": {"local_steps": 5}},
        {"grid": [{}], "tune": {"sample_rate": [0.1, 0.2]}},
    ]:
        with pytest.raises(InputError, match="would change nothing"):
            benchmark(data, tmp_path, Grid(**wrong))


@pytest.mark.parametrize(
    "words",
    [
        "simulate --data absent --out run",
        "budget --readers 1000",
        "audit",
        "serve --state state",
        "cluster node folder --data absent",
    ],
)
def test_a_delta_that_promises_nothing_is_refused(fednews, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert "at most 0.001" in fednews(*words.split(), "--delta", 0.9, status=2)


def test_central_dp_publishes_nothing_of_who_was_sampled(data, encoder, tmp_path):
    reports = []
    for seed in range(3):  # so rare that some rounds have nobody
        config = exact(encoder, method="central-dp", rounds=5, sample_rate=0.004, seed=seed)
        reports.append(report := simulate(data, tmp_path / str(seed), config))
        del report["metrics"], report["cost"]["train_seconds"]
    assert reports[0] == reports[1] == reports[2]
    assert reports[0]["cost"]["client_updates"] == 5


@pytest.mark.parametrize("epsilon", [17, 1000, 1e9])
def test_central_dp_answers_for_a_large_epsilon(epsilon):
    multiplier, spent = account(epsilon, 1e-6, 0.2, 20)
    assert spent == pytest.approx(epsilon, rel=0.01)
    if epsilon == 17:
        step = dp_accounting.PoissonSampledDpEvent(0.2, dp_accounting.GaussianDpEvent(multiplier))
        oracle = dp_accounting.pld.PLDAccountant(value_discretization_interval=0.01)
        assert 0.85 * spent < oracle.compose(step, 20).get_epsilon(1e-6) <= spent


def test_a_run_that_learnt_nothing_fails_and_names_what_would_help(data, encoder, tmp_path):
    with pytest.raises(InputError, match=r"every round was abandoned.*tolerated_dropouts"):
        simulate(data, tmp_path / "run", exact(encoder, dropout_rate=0.4, seed=0))
    assert not list(tmp_path.iterdir())
    helped = exact(encoder, dropout_rate=0.4, tolerated_dropouts=0.55, seed=0)
    assert simulate(data, tmp_path / "run", helped)["abandoned_rounds"] == 0

    unclicked = shutil.copytree(data, tmp_path / "data") / "train" / "behaviors.tsv"
    unclicked.write_text(unclicked.read_text().replace("-1", "-0"))
    for method in ("private", "central"):
        with pytest.raises(InputError, match="no training impression with both a click"):
            simulate(tmp_path / "data", tmp_path / "other", exact(encoder, method=method))


def test_a_loss_against_drawn_negatives_is_not_blamed_on_the_noise():
    report = {"model": "timely", "metrics": {"auc": 0.45}, "floor": {"auc": 0.5}}
    report["privacy"] = {"epsilon": 2}
    assert "hit@10" in below_floor_text(report | {"negatives": "drawn"})
    assert "larger epsilon" in below_floor_text(report | {"negatives": "logged"})


def test_a_run_below_the_floor_says_so_and_adam_is_not(fednews, data, encoder, tmp_path):
    start = ["simulate", "--data", data, "--out", tmp_path / "run", "--encoder", encoder]
    start += ["--overwrite", "--seed", 0, "--epsilon", "inf"]
    assert "below the floor" in fednews(*start, "--model", own_model(tmp_path, sign="-1"))
    assert "below the floor" not in fednews(*start, "--optimiser", "adam", "--rounds", 8)
    assert Config(model="nrms", optimiser="momentum").learning_rate == 0.1
    assert Config(method="fedrec", optimiser="adam").learning_rate == 0.001


def test_the_ceiling_trains_a_small_log_for_as_long_as_that_helps(data, encoder, tmp_path):
    def run(name, **options):
        return simulate(data, tmp_path / name, exact(encoder, seed=0, **options))

    ceiling, short = run("a", method="central"), run("b", method="central", epochs=2)
    assert ceiling["rounds"] > short["rounds"] == 2
    noiseless = run("c", epsilon=float("inf"))
    assert ceiling["metrics"]["auc"] > noiseless["metrics"]["auc"] - 0.005  # on 222 impressions
    assert ceiling["metrics"]["auc"] > short["metrics"]["auc"] + 0.02


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_user_model_with_no_weights_trains_its_news_side(
    small_data, encoder, tmp_path, method, batched
):
    options = {"central": {}, "efficient-fedrec": {"rounds": 1, "group_size": 9}}
    options |= {"private": {"min_cohort": 10}, "local": {"min_cohort": 10}}
    model = own_model(tmp_path, batched=batched)
    config = exact(encoder, method=method, model=model, **options.get(method, {"rounds": 1}))
    config = config.model_copy(update={"learning_rate": 0.1, "seed": 0})
    simulate(small_data, tmp_path / "run", config)
    assert trained_weights(tmp_path / "run").any()
    with pytest.raises(InputError, match="no weights to train"):
        simulate(small_data, tmp_path / "b", config.model_copy(update={"train_news": False}))


@pytest.mark.parametrize(
    ("imports", "sign"),
    [
        ("from helpers.signs import SIGN", "SIGN"),
        ("def sign():\n    from helpers import outer\n    return outer.SIGN", "sign()"),
        ("import importlib\nsigns = importlib.import_module('helpers.signs')", "signs.SIGN"),
    ],
    ids=["at the top", "inside a function", "by a computed name"],
)
def test_a_change_to_what_a_model_imports_is_never_served_stale(
    data, encoder, tmp_path, monkeypatch, imports, sign
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for name in [name for name in sys.modules if name.startswith("helpers")]:
        monkeypatch.delitem(sys.modules, name)
    (helpers := tmp_path / "helpers").mkdir()
    (helpers / "__init__.py").touch()
    (helpers / "outer.py").write_text("from .signs import SIGN")
    row = {"method": "central", "model": own_model(tmp_path, imports, sign), "epochs": 1}
    (helpers / "signs.py").write_text("SIGN = 0")
    grid = Grid(seeds=1, audit_trials=0, options={"encoder": encoder, "epochs": 1}, grid=[row])
    same_second = (time.time(),) * 2

    def auc(text):
        (helpers / "signs.py").write_text(text)
        os.utime(helpers / "signs.py", same_second)
        computed = benchmark(data, tmp_path / "report", grid)["computed_cells"]
        line = (tmp_path / "report" / "table.md").read_text().splitlines()[-1]
        return float(line.split("|")[4]), computed

    (first, _), (again, none), (changed, one) = map(auc, ["SIGN = +1", "SIGN = +1", "SIGN = -1"])
    assert (again, none, one) == (first, 0, 1)
    assert changed < 50 < first


def test_an_edited_model_file_is_loaded_again(data, encoder, tmp_path):
    def auc(sign):
        config = exact(encoder, method="central", model=own_model(tmp_path, sign=sign), epochs=1)
        return simulate(data, tmp_path / "run", config, overwrite=True)["metrics"]["auc"]

    assert auc("+1") > 0.5 > auc("-1")


def test_weights_that_have_changed_anywhere_are_refused(data, encoder, tmp_path):
    simulate(data, tmp_path, exact(encoder, rounds=1))
    content = (path := tmp_path / "weights.safetensors").read_bytes()
    for damaged in [
        content[: len(content) // 2].ljust(len(content), b"\0"),
        content[:-1] + bytes([content[-1] ^ 1]),
        content.replace(b'max_history\\": 50', b'max_history\\": 10'),
    ]:
        assert damaged != content
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"{path} is damaged"):
            evaluate(tmp_path, data)


def test_a_failed_write_names_its_file(fednews, data, encoder, tmp_path, monkeypatch):
    simulate(data, tmp_path / "run", exact(encoder, rounds=1))
    monkeypatch.setattr(os, "fsync", lambda _: Path("/dev/full").write_text("more"))
    for words in [
        ["predict", tmp_path / "run", "--data", data, "--out", tmp_path / "out"],
        ["generate", "--readers", 5, tmp_path / "out"],
    ]:
        assert f"No space left on device: '{tmp_path / 'out'}'" in fednews(*words, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
