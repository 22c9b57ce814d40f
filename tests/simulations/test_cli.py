import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from sklearn.metrics import roc_auc_score

from fednews.server.recommending.recommender import Recommender
from fednews.server.service.settings import UNUSED, ServiceSettings
from fednews.simulations.config import Config
from local_gateway import FEDNEWS
from option_reference import expected_files
from scenes import report_of

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def simulate(fednews, data, encoder, tmp_path):
    start = ["simulate", "--data", data, "--out", tmp_path / "run", "--encoder", encoder]
    return lambda *words, **expected: fednews(*start, "--rounds", 2, *words, **expected)


def test_simulate_evaluate_and_predict_agree(fednews, simulate, data, tmp_path):
    table, run = simulate("--seed", 3), tmp_path / "run"
    report = report_of(run)
    for shown in (f"{100 * report['metrics']['auc']:.2f}", "floor", "ε = 2, δ = 1e-06", "bytes"):
        assert shown in table
    assert (report["readers"], report["cost"]["client_updates"]) == (300, 600)
    assert Config.resolve(run / "config.toml").seed == 3
    with safe_open(run / "weights.safetensors", "pt") as weights:
        provenance = json.loads(weights.metadata()["fednews"])["provenance"]
    assert (provenance["seeded"], provenance["privacy"]) == (True, report["privacy"])

    result = json.loads(fednews("evaluate", run, "--data", data / "dev", "--json"))
    for groups in (result.pop("by_history"), result.pop("by_articles")):
        assert sum(group["impressions"] for group in groups.values()) == result["impressions"]
    assert "new articles" in fednews("evaluate", run, "--data", data / "dev")
    assert result.pop("scored_on") == {
        "name": "dev",
        "path": str(data / "dev"),
        "since": None,
        "until": None,
    }
    assert result.pop("by_readers")["light readers"]["auc_margin"] > 0
    assert result.pop("margins").keys() == {"article_gini", "category_gini"}
    assert result == {"protocol": "static", "negatives": "logged", **report["metrics"]}
    fednews("predict", run, "--data", data / "dev", "--out", tmp_path / "ranks.txt")
    aucs = []
    truth = (data / "dev" / "behaviors.tsv").read_text().splitlines()
    for line, row in zip((tmp_path / "ranks.txt").read_text().splitlines(), truth, strict=True):
        impression, ranks = line.split(" ")
        ranks, labels = json.loads(ranks), [int(c[-1]) for c in row.split("\t")[4].split()]
        assert (impression, sorted(ranks)) == (row.split()[0], list(range(1, len(labels) + 1)))
        aucs.append(roc_auc_score(labels, 1 / np.array(ranks)))
    assert np.mean(aucs) == pytest.approx(result["auc"], abs=0.005)  # ties are broken here


def test_generate_inspect_and_budget(fednews, tmp_path):
    fednews("generate", tmp_path, "--readers", 60)
    assert json.loads(fednews("inspect", tmp_path / "train", "--json"))["readers"] == 60
    assert "already exists" in fednews("generate", tmp_path, "--readers", 60, status=2)
    plan = json.loads(
        fednews("budget", "--epsilon", 1, "--readers", 25_000, "--rounds", 8, "--json")
    )
    assert (plan["cohorts_per_round"], plan["epsilon"]) == (3, pytest.approx(1))


def test_flags_win_over_the_file_which_wins_over_defaults(simulate, tmp_path):
    (tmp_path / "own.toml").write_text('epsilon = 4\nrounds = 5\nMax-History = 9\nmethod = "Local"')
    report = json.loads(simulate("--config", tmp_path / "own.toml", "--json"))
    assert (report["method"], report["rounds"], round(report["privacy"]["epsilon"])) == (
        "local",
        2,
        4,
    )
    assert Config.resolve(tmp_path / "run" / "config.toml").max_history == 9


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--epsilon 0", "epsilon must be"),
        ("--epsilon nan", "epsilon must be"),
        ("--delta 1", "delta must be"),
        ("--clip nan", "clip is nan"),
        ("--method secret", "efficient-fedrec, or file.py:NAME"),
        ("--min-cohort 301", "too few readers"),
        ("--max-participations 3", "above rounds"),
        ("--directions 99", "directions is 99"),
        ("--data absent", "absent does not exist"),
        ("--config absent.toml", "absent.toml: No such file"),
        ("--config typo.toml", "typo.toml: unknown option 'epsilom'; did you mean 'epsilon'?"),
        ("--config yes.toml", "yes.toml: epsilon is True"),
        ("--epsilom 2", "No such option"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(
    simulate, tmp_path, monkeypatch, words, cause
):
    monkeypatch.chdir(tmp_path)
    Path("typo.toml").write_text("epsilom = 2")
    Path("yes.toml").write_text("epsilon = true")
    assert cause in simulate(*words.split(), status=2)
    assert {path.suffix for path in tmp_path.iterdir()} == {".toml"}


def test_a_run_is_replaced_only_when_asked_and_only_by_a_whole_run(simulate, tmp_path, monkeypatch):
    run = tmp_path / "run"
    simulate()
    first = report_of(run)
    assert "already holds a run" in simulate(status=2)
    (run / "notes.txt").write_text("mine")
    assert "would delete notes.txt" in simulate("--overwrite", status=2)
    (run / "notes.txt").unlink()
    with monkeypatch.context() as full_disk:
        full_disk.setattr(Recommender, "save", lambda *_: Path("/dev/full").write_text("weights"))
        assert f"No space left on device: '{run}'" in simulate("--overwrite", status=2)
    assert report_of(run) == first
    simulate("--overwrite", "--epsilon", "inf")
    assert (report_of(run)["privacy"]["epsilon"], list(tmp_path.iterdir())) == (None, [run])


def test_a_changed_encoder_or_damaged_weights_are_refused(
    fednews, simulate, data, encoder, tmp_path
):
    simulate()
    evaluate = ["evaluate", tmp_path / "run", "--data", data / "dev"]
    moved = shutil.copytree(encoder, tmp_path / "moved")
    assert "AUC" in fednews(*evaluate, "--encoder", moved)
    (moved / "config.json").write_text("{}")
    assert "not those that" in fednews(*evaluate, "--encoder", moved, status=2)
    (tmp_path / "run" / "weights.safetensors").write_bytes(b"cut off")
    assert "damaged" in fednews(*evaluate, status=2)


def test_the_command_starts_without_torch_and_trains_without_flwr():
    def loaded(module):
        code = f"import sys, fednews.simulations.{module}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not loaded("cli") & {"torch", "flwr"}
    assert not loaded("simulation") & {"flwr", "grpc", "onnxruntime"}


def test_flowers_keys_and_the_reference_follow_from_the_options():
    for path, expected in expected_files().items():
        assert path.read_text("utf-8") == expected, "run `make reference`"


@pytest.mark.parametrize(("command", "options"), [("simulate", Config), ("serve", ServiceSettings)])
def test_help_lists_every_option_under_its_owner(fednews, command, options):
    text = fednews(command, "--help")
    sections = dict(re.findall(r"(?ms)^(\w+):\n(.*?)(?=^\w+:$|\Z)", text))
    for name in options.model_fields.keys() - set(UNUSED if command == "serve" else ()):
        assert f"--{name.replace('_', '-')} " in sections[options.owner_of(name)]
    assert "required]" in text
    assert "\\[" not in text


def test_the_version(fednews):
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    assert fednews("--version") == f"fednews {project['project']['version']}\n"


def test_the_public_names_are_imported_without_torch():
    program = """
import sys
from fednews.simulations import Config, benchmark, evaluate, simulate
from fednews.simulations.benchmark.grid import Grid
from fednews.simulations import benchmark as after_its_package
Config(method="efficient-fedrec")
assert all(map(callable, [benchmark, after_its_package, evaluate, simulate]))
print(sorted({"torch", "polars", "scipy", "flwr"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_output_that_cannot_hold_an_epsilon_is_still_written():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"\\u03b5" in subprocess.check_output([FEDNEWS, "simulate", "--help"], env=environment)
