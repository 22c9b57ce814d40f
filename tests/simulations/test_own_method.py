"""Methods of the user's own: loading them, their options and state, and the shipped example."""

import csv
import json
import re
import runpy
from pathlib import Path

import dp_accounting
import numpy as np
import pytest
import torch

from fednews.server.training.checkpoint import Checkpoint
from fednews.shared.errors import InputError, RefusalError
from fednews.simulations import Config, Grid, benchmark, evaluate, simulate
from fednews.simulations.data.dataset import Split
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.methods import (
    Method,
    MethodOptions,
    PrivacyStatement,
    Private,
    Query,
    Supports,
)
from fednews.simulations.mind import read_split
from scenes import emptied, exact, report_of, started, trained_weights, without_clicks

EXAMPLES = Path(__file__).parents[2] / "examples"
ADAPTIVE = f"{EXAMPLES / 'own_method.py'}:AdaptiveClipping"


def test_the_examples_noise_gives_its_epsilon_by_an_outside_accountant(
    small_data, encoder, tmp_path
):
    log = read_split(without_clicks(small_data, tmp_path / "data") / "train")
    config = exact(encoder, method=ADAPTIVE, rounds=300, seed=0, clip_rate=1e-4, epsilon=8)
    method, server = started(log, config)
    expected = config.sample_rate * log.readers
    steps, on_votes = [], []
    server.step = lambda gradient, scale: steps.append(gradient / server.state["clip"])
    # With so many readers the noisy share is never cut off at 0 or 1, and the noise can be read.
    server.transport.readers, expected = 3000, 100 * expected
    server.transport.gather = lambda query, _: InProcess.gather(
        server.transport, query, np.arange(2)
    )
    for number in range(config.rounds):
        before = server.state["clip"]
        method.server_step(server, number)
        on_votes.append(np.log(before / server.state["clip"]) / 1e-4)
    # One reader moves the gradients' sum by one clip at most, and that of the votes by a half.
    precision = (1 / (expected * np.std(steps))) ** 2 + (0.5 / (expected * np.std(on_votes))) ** 2
    gaussian = dp_accounting.GaussianDpEvent(precision**-0.5)
    event = dp_accounting.PoissonSampledDpEvent(config.sample_rate, gaussian)
    measured = dp_accounting.pld.PLDAccountant().compose(event, 300).get_epsilon(config.delta)
    assert measured == pytest.approx(method.privacy(server).epsilon, rel=0.03)


@pytest.mark.parametrize("clip", [1e-3, 100.0])
def test_one_reader_moves_the_examples_sum_by_a_clip_and_half_a_vote(small_data, encoder, clip):
    log, config = read_split(small_data / "train"), exact(encoder, method=ADAPTIVE)
    sums = []
    for each in (log, emptied(log, 2)):
        _, server = started(each, config)
        query = Query(0, "update", server.length + 1, server.weights(), values={"clip": clip})
        sums.append(server.plain_sum(query, np.arange(log.readers)).total)
    moved = sums[0] - sums[1]
    assert 0 < np.linalg.norm(moved[:-1]) <= clip * 1.001
    assert moved[-1] == (0.5 if clip > 1 else -0.5)


def test_the_examples_clip_finds_the_quantile(data, encoder):
    log = read_split(data / "train")
    options = {"epsilon": float("inf"), "sample_rate": 1, "clip": 20, "clip_rate": 2, "rounds": 25}
    method, server = started(log, exact(encoder, method=ADAPTIVE, quantile=0.3, **options))
    server.step = lambda *_, **__: None
    for number in range(25):
        method.server_step(server, number)
    clients = server.transport.simulated.client_side
    gradients = np.concatenate([*clients.gradients(server.weights(), np.arange(log.readers))])
    norms = np.linalg.norm(gradients, axis=1)
    assert np.mean(norms <= server.state["clip"]) == pytest.approx(0.3, abs=0.05)


def test_its_options_are_flags_and_its_run_is_scored_without_its_code(
    data, encoder, tmp_path, fednews
):
    (copy := tmp_path / "mine.py").write_text((EXAMPLES / "own_method.py").read_text())
    method = ["--method", f"{copy}:AdaptiveClipping"]
    assert "--clip-rate" in fednews("simulate", *method, "--help")
    flags = [*method, "--data", data, "--out", tmp_path / "run", "--encoder", encoder]
    assert "quantile is '2'" in fednews("simulate", *flags, "--quantile", 2, status=2)
    assert "no option 'median'" in fednews(
        "simulate", *flags, "--method-options", "median=1", status=2
    )
    assert "does not read it" in fednews("simulate", *flags, "--group-size", 9, status=2)
    assert "adaptive-clipping" in fednews("simulate", *flags, "--quantile", 0.8, "--rounds", 3)
    report = report_of(tmp_path / "run")
    assert (report["method"], report["privacy"]["epsilon"] <= 2) == ("adaptive-clipping", True)
    assert "quantile=0.8" in Config.resolve(tmp_path / "run" / "config.toml").method_options

    copy.write_text("raise SystemExit('a run chose code to run')")
    assert evaluate(tmp_path / "run", data)["auc"] == pytest.approx(report["metrics"]["auc"])


def test_its_state_is_kept_when_a_run_is_cut_short(data, encoder, tmp_path, monkeypatch):
    config = exact(encoder, method=ADAPTIVE, rounds=4, seed=0, clip_rate=3)
    simulate(data, tmp_path / "whole", config)
    save = Checkpoint.save

    def save_and_stop(checkpoint, *arguments):
        save(checkpoint, *arguments)
        if checkpoint.tally.completed == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            simulate(data, tmp_path / "cut", config)
    simulate(data, tmp_path / "cut", config)
    torch.testing.assert_close(*(trained_weights(tmp_path / name) for name in ("whole", "cut")))


def test_the_report_shows_its_name_bytes_epsilon_and_trust(data, encoder, tmp_path):
    table = {"method": ["private", ADAPTIVE], "quantile": [0.25, 0.75], "rounds": 2}
    grid = Grid(seeds=1, audit_trials=0, options={"encoder": encoder}, grid=[table])
    assert benchmark(data, tmp_path, grid)["failed_cells"] == 0
    with (tmp_path / "results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["method"] == "adaptive-clipping"]
    assert {"quantile 0.25" in row["run"] for row in rows} == {True, False}
    assert all(1.9 < float(row["epsilon_spent"]) <= 2 for row in rows if row["epsilon"] != "inf")
    assert all(int(row["bytes_per_client_round"]) % 8 == 0 for row in rows)
    page = re.sub("<td .*?>", "<td>", (tmp_path / "index.html").read_text())
    assert "<td>adaptive-clipping</td><td>The server</td>" in page


class Cautious(Private):
    """`private` with half its step."""

    preset = {"learning_rate": 0.8}


def test_python_may_pass_a_method_a_model_and_a_format_as_objects(small_data, encoder, tmp_path):
    model = runpy.run_path(EXAMPLES / "own_model.py")["MODEL"]
    config = exact(encoder, method=Cautious, model=model, min_cohort=10, rounds=1, trending_share=0)
    report = simulate(small_data, tmp_path / "run", config)
    assert (report["method"], round(report["privacy"]["epsilon"], 2)) == ("Cautious", 2)
    again = evaluate(tmp_path / "run", small_data, model=model)
    assert again["auc"] == pytest.approx(report["metrics"]["auc"])
    assert Config(method=Private).method == "private"

    own_format = runpy.run_path(EXAMPLES / "own_format.py")["FORMAT"]
    (tmp_path / "visits.log").write_text("1709557509 U1 N7 Rye is back\n1709557600 U2 N8 Rain\n")
    assert len(Split(tmp_path, Config(format=own_format)).log) == 2


class Base(Method):
    def client_step(self, clients, query, readers, draws):
        return np.zeros(3)

    def server_step(self, server, number):
        return server.plain_sum(Query(number, "any", 3), server.sample(number, 5)).devices


def variant(**attributes):
    return type("Mine", (Base,), attributes)


class Clashing(MethodOptions):
    clip: float = 1.0


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (Base(None), "not as an instance"),
        (f"{EXAMPLES / 'own_method.py'}:ClippingOptions", "no subclass of Method"),
        ("absent.py:Mine", "cannot load the method"),
        (variant(name="private"), "must not take the name"),
        (variant(options=Clashing), "declares clip, which is an option already"),
        (variant(client_step=lambda *_: np.zeros(4)), r"shape \(4,\), and the query asked for"),
        (variant(server_step=lambda *_: None), "must return its number of readers"),
        (
            variant(server_step=lambda _, server, __: server.step(np.zeros(1))),
            "must have the shape",
        ),
        (
            variant(server_step=lambda _, server, __: server.state.setdefault("a", 1)),
            "in its `start`",
        ),
        (variant(reads=("epsilon",)), "reads epsilon, which is 2, but its `privacy` states inf"),
        (variant(start=lambda *_: None), "share_model"),
        (variant(privacy=lambda *_: PrivacyStatement(epsilon=1)), "both epsilon and delta"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_mistake_in_a_method_is_named(small_data, encoder, tmp_path, method, cause):
    with pytest.raises(InputError, match=cause):
        simulate(small_data, tmp_path / "run", Config.resolve(encoder=encoder, method=method))


def test_a_method_that_states_nothing_claims_nothing(small_data, encoder, tmp_path):
    report = simulate(small_data, tmp_path / "run", exact(encoder, method=Base))
    assert json.loads(json.dumps(report))["privacy"]["epsilon"] is None
    with pytest.raises(InputError, match="Base does not read it"):
        simulate(small_data, tmp_path / "other", exact(encoder, method=Base, epsilon=1))


def test_the_tutorial_runs_as_written(encoder, tmp_path, monkeypatch, fednews):
    page = (EXAMPLES.parent / "docs" / "tutorials" / "own-method.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"as\s+`([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(code)
    generating, *commands = re.findall(r"```sh\nfednews (.*)\n```", page)
    fednews(*generating.replace("2000", "100").split())
    outputs = [fednews(*command.split(), "--encoder", encoder) for command in commands]
    assert re.search(r"(?s)majority-vote.*privacy +none", outputs[1])
    assert "failed" not in outputs[2]
    assert "majority-vote, my_model.py:MODEL" in Path("report/results.csv").read_text()


@pytest.mark.parametrize("masks", [False, True])
def test_two_noisy_sums_in_a_seeded_round_have_noise_of_their_own(small_data, encoder, masks):
    supports = Supports(device_budgets=True, masks=True)
    method = variant(supports=supports, client_step=lambda *_: np.zeros(500))
    config = exact(encoder, method=method, seed=1, min_cohort=10, rounds=2, masks=masks)
    _, server = started(read_split(small_data / "train"), config)
    plan = config.plan(server.readers, 500)
    first, second = (server.noisy_sum(Query(0, step, 500), plan) for step in "ab")
    assert np.std(first.mean - second.mean) == pytest.approx(2**0.5 * first.noise, rel=0.15)
    with pytest.raises((InputError, RefusalError), match="budget"):
        server.noisy_sum(Query(0, "c", 500), plan).mean  # noqa: B018
    with pytest.raises(InputError, match="asked twice"):
        server.noisy_sum(Query(0, "a", 500), plan)
    assert server.secret(0).bytes(16) != server.secret(0).bytes(16)


def test_the_manuals_subclass_of_private_changes_the_step_and_keeps_the_guarantee(
    data, encoder, tmp_path
):
    page = (EXAMPLES.parent / "docs" / "methods.md").read_text("utf-8")
    (tmp_path / "mine.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    reports = [
        simulate(data, tmp_path / name, exact(encoder, method=method, seed=0, trending_share=0))
        for name, method in [("a", "private"), ("b", f"{tmp_path / 'mine.py'}:Thresholded")]
    ]
    assert reports[0]["privacy"] == reports[1]["privacy"]
    assert reports[0]["metrics"] != reports[1]["metrics"]
