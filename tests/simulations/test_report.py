import csv
import json
import math
import shutil
import subprocess

import numpy as np
import pytest
from dp_accounting.pld.privacy_loss_distribution import from_randomized_response
from playwright.sync_api import sync_playwright
from scipy.stats import bootstrap

from fednews.shared.errors import InputError
from fednews.simulations.benchmark.grid import PRESETS, Grid, Row
from fednews.simulations.benchmark.study import Result, Study
from fednews.simulations.benchmark.sweep import Findings
from fednews.simulations.config import Config
from fednews.simulations.report.answer import answers, membership_bounds
from fednews.simulations.report.estimates import estimate
from fednews.simulations.report.folder import benchmark
from fednews.simulations.simulation import simulate
from local_flower import isolated_environment, kill, start, wait_until
from local_gateway import FEDNEWS
from scenes import exact

NAME = "=1+1 <script>document.title='run'</script>"
LABEL = r"=1+1 <script>x</script> 5% & $\input{a}$ |"
GRID = f"""
name = "{NAME}"
seeds = 2
audit_trials = 1000
[options]
rounds = 2
precision = "fp32"
min_cohort = 10
[[grid]]
label = '{LABEL}'
epsilon = [1, 2, inf]
[[grid]]
readers = [0.5, 4]
"""


def small_grid(encoder, **changes):
    options = {"encoder": encoder, "rounds": 1} | changes.pop("options", {})
    return Grid(**{"seeds": 1, "audit_trials": 0, "options": options, "grid": [{}]} | changes)


def lines_of(report):
    with (report / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def report(tmp_path_factory, data, encoder):
    folder = tmp_path_factory.mktemp("report")
    (folder / "mine.toml").write_text(GRID)
    benchmark(data, folder / "out", Grid.load(folder / "mine.toml", encoder=encoder))
    return folder / "out"


def test_a_cell_is_the_run_that_simulate_gives(report, data, encoder, tmp_path):
    run = simulate(data, tmp_path, exact(encoder, rounds=2, min_cohort=10, epsilon=1, seed=1))
    floor, *lines = (line for line in lines_of(report) if line["protocol"] == "static")
    [line] = [each for each in lines if (each["epsilon"], each["seed"]) == ("1.0", "1")]
    assert float(line["auc"]) == pytest.approx(run["metrics"]["auc"], abs=1e-6)
    assert float(floor["auc"]) == pytest.approx(run["floor"]["auc"], abs=1e-6)
    assert {each["readers"] for each in lines} == {"300", "150"}


def test_the_report_has_curves_groups_and_centrals_traffic(report):
    with (report / "history.csv").open(encoding="utf-8", newline="") as file:
        last = {line["run"]: line for line in csv.DictReader(file)}
    results = [line for line in lines_of(report) if line["protocol"] == "static"]
    [run] = [e for e in results if (e["epsilon"], e["seed"], e["readers"]) == ("2.0", "0", "300")]
    assert last[run["run"]]["auc"] == run["auc"]
    assert last[run["run"]]["epsilon"] == run["epsilon_of_training"]
    assert float(last["central"]["bytes_per_reader"]) > 100
    page = (report / "index.html").read_text("utf-8")
    assert all(f"{group} (" in page for group in ("light readers", "minority tastes"))


def test_a_failed_cell_is_shown_as_failed_and_tried_again(report, data, tmp_path, fednews):
    failed = [line for line in lines_of(report) if line["status"] == "failed"]
    assert [("too few readers" in each["error"], each["auc"]) for each in failed] == [
        (True, "")
    ] * 2
    for name in ("index.html", "table.md", "table.tex"):
        assert "failed" in (report / name).read_text("utf-8")
    copy = shutil.copytree(report, tmp_path / "copy")
    flags = ["--data", data, "--out", copy, "--config", copy / "grid.toml", "--json"]
    summary = json.loads(fednews("benchmark", *flags))
    assert (summary["computed_cells"], summary["failed_cells"]) == (2, 2)


def test_names_stay_text_in_the_tables(report):
    [line] = [each for each in lines_of(report) if each["epsilon"] == "inf"][:1]
    assert (line["report"], line["run"]) == (f"'{NAME}", f"'{LABEL}, private")
    latex, markdown = ((report / f"table.{kind}").read_text("utf-8") for kind in ("tex", "md"))
    assert r"\textgreater{} 5\% \& \$\textbackslash{}input\{a\}\$ \textbar{}" in latex
    assert r"\<script\>x\</script\> 5% \& \$\\input{a}\$ \|" in markdown
    for name in ("epsilon", "bytes", "rounds", "total_bytes"):
        assert (report / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "<script" not in (report / "figures" / f"{name}.svg").read_text("utf-8")


def test_the_page_works_alone_on_a_narrow_screen_and_runs_nothing(chromium, report, tmp_path):
    alone, requests = shutil.copy(report / "index.html", tmp_path), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"file://{alone}")
        assert (page.title(), page.locator("script").count()) == (NAME, 0)
        assert LABEL in page.inner_text("body")
        assert "In cohorts, the claim is ε = 2" in page.inner_text("body")
        assert min(page.evaluate("[...document.images].map(image => image.naturalWidth)")) > 0
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert "−0.00" not in page.inner_text("body")
        for width in (360, 800, 1100):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            cut = "[...document.querySelectorAll('td')].filter(e => e.scrollWidth > e.clientWidth)"
            assert not page.evaluate(f"{cut}.map(each => each.innerText)")
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{alone}"]


@pytest.mark.slow
def test_killed_and_restarted_on_ray_gives_the_same_numbers(report, data, tmp_path):
    out, environment = tmp_path / "out", isolated_environment(tmp_path / "home")
    command = [FEDNEWS, "benchmark", "--data", data, "--out", out, "--config", report / "grid.toml"]
    process = start(command, environment, tmp_path / "log")
    try:
        wait_until(lambda: len(list(out.glob("cells/[!.]*.npz"))) >= 5, 200, "five cells")
    finally:
        kill(process)
    done = {path: path.stat().st_mtime_ns for path in out.glob("cells/[!.]*.npz")}
    assert not (out / "index.html").exists()
    again = subprocess.run(
        [*command, "--ray", "local", "--json"], env=environment, capture_output=True, timeout=400
    )
    assert again.returncode == 0, again.stderr.decode()
    every = len(list(report.glob("cells/*.npz")))
    assert json.loads(again.stdout)["computed_cells"] == every - len(done) + 2
    assert done == {path: path.stat().st_mtime_ns for path in done}
    assert (out / "table.md").read_bytes() == (report / "table.md").read_bytes()


def test_no_change_is_served_a_stale_cell(data, encoder, tmp_path, monkeypatch):
    summary = {"answers": [], "audit": None, "failed_cells": 0}
    monkeypatch.setattr("fednews.simulations.report.folder.compose", lambda *_: ({}, summary))
    monkeypatch.setattr(Study, "compute", lambda *_: Result())
    data, encoder = (shutil.copytree(p, tmp_path / n) for p, n in [(data, "d"), (encoder, "e")])

    def computed(**changes):
        grid = small_grid(str(encoder), **changes)
        return benchmark(data, tmp_path / "out", grid)["computed_cells"]

    assert [computed(), computed(), computed(seeds=2)] == [4, 0, 3]
    assert computed(grid=[{"clip": 0.5}]) == 2
    for path in (
        data / "train" / "behaviors.tsv",
        data / "dev" / "news.tsv",
        encoder / "config.json",
    ):
        path.write_bytes(path.read_bytes() + b"\n")
        assert computed() == 4
    for path in (tmp_path / "out").glob("cells/*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    assert computed() == 4


def test_tuning_never_scores_dev_and_says_what_it_does_not_count(
    data, encoder, tmp_path, monkeypatch
):
    seen, compute = [], Study.compute

    def noted(study, cell):
        seen.append((cell.config, result := compute(study, cell)))
        return result

    monkeypatch.setattr(Study, "compute", noted)
    benchmark(data, tmp_path, small_grid(encoder, tune={"learning_rate": [1e-9, 1.0]}))
    runs = [(c, result.facts["static"]["auc"]) for c, result in seen[1:] if c.method == "central"]
    tried = {config.learning_rate: auc for config, auc in runs if config.holdout}
    assert [c.learning_rate for c, _ in runs if not c.holdout] == [max(tried, key=tried.get)]
    assert len(tried) == 2
    assert "tuning is not counted" in (tmp_path / "index.html").read_text("utf-8")


def findings_with(gains, spread, readers=400):
    """Readers differ much more than runs do, as in real logs."""
    draws = np.random.default_rng(0)
    counts = draws.integers(1, 5, readers).astype(float)
    floor, shared = counts * draws.uniform(0.3, 0.9, readers), draws.normal(0, 0.05, readers)

    def result(gain):
        own = draws.normal(0, spread, readers)
        change = gain + shared - shared.mean() + own - own.mean()
        cost = {"bytes_per_reader": 40_000, "bytes_per_client_round": 10_000, "catalogue_bytes": 0}
        return Result(
            {"cost": cost, "privacy": {}},
            {"impressions": counts, "static": floor + counts * change},
        )

    configs = [Config(method="central"), *(Config(epsilon=e) for e in (0.5, 1, 2, 4, math.inf))]
    runs = {Row(c.method, c): [result(gain)] for c, gain in zip(configs, gains, strict=True)}
    return Findings(Result({}, {"impressions": counts, "static": floor}), runs, None, None)


def test_intervals_are_scipys_paired_bootstrap_over_readers():
    findings = findings_with([0.04] * 6, 0.1)
    floor, first = findings.floor.by_reader, estimate(findings)[0]
    samples = first.seeds[0].by_reader["static"] - floor["static"], floor["impressions"]
    expected = bootstrap(
        samples,
        lambda a, b, axis: a.sum(axis) / b.sum(axis),
        paired=True,
        method="percentile",
        rng=1,
    )
    assert first.gain()[1:] == pytest.approx(expected.confidence_interval, abs=1e-3)


@pytest.mark.parametrize(
    ("gains", "spread", "epsilon", "words"),
    [
        # The method keeps only half of the ceiling's gain, which is no cost of its noise.
        ([0.2, 0.05, 0.09, 0.099, 0.1, 0.1], 0.001, 2, "So it is sure to cost under 0.2 points"),
        ([0.2, 0.05, 0.09, 0.099, 0.1, 0.1], 0.001, 2, "the method itself costs 10.0"),
        ([0.1, 0.1, 0.05, 0.1, 0.1, 0.1], 0.001, 2, "The next smaller, ε = 1, costs"),
        ([0.1, 0.01, 0.098, 0.1, 0.1, 0.1], 0.02, 1, "which is not sure"),
        ([0.1, 0.01, 0.02, 0.03, 0.04, 0.1], 0.001, 4, "even ε = 4 costs more than 0.2 points"),
        ([0.001] * 6, 0.001, 0.5, "may be nothing"),
    ],
)
def test_the_answer_claims_only_what_the_intervals_show(gains, spread, epsilon, words):
    estimates = estimate(findings_with(gains, spread))
    [answer] = answers(estimates, estimates[0], tolerance=0.2)
    assert answer.epsilon == epsilon
    assert words in " ".join([answer.headline, answer.detail, answer.gain])
    assert answer.cost.low < answer.cost.value < answer.cost.high


def test_a_series_that_lacks_a_run_without_noise_is_given_one():
    rows = Grid(grid={"method": ["private", "dp-ftrl"], "epsilon": [1, 2]}).rows()
    assert [row.epsilon for row in rows] == [None, 1, 2, math.inf, 1, 2, math.inf]


def test_the_membership_bound_is_met_by_randomised_response():
    truthful = membership_bounds(1.5, 0)[1]
    mechanism = from_randomized_response(2 * (1 - truthful), 2)
    assert mechanism.get_epsilon_for_delta(1e-12) == pytest.approx(1.5, abs=1e-3)
    assert membership_bounds(1.5, 0)[0] == pytest.approx(0.01 * math.exp(1.5))
    assert membership_bounds(1e6, 1e-6) == (1, 1)


def test_the_default_grid_and_the_other_presets():
    rows = Grid.load().rows()
    assert {(row.config.method, row.epsilon) for row in rows} == {("central", None)} | {
        (method, epsilon)
        for method in ("private", "local", "central-dp")
        for epsilon in (0.25, 0.5, 1, 2, 4, 8, math.inf)
    }
    assert all(len(Grid.load(preset=name).rows()) > 2 for name in PRESETS)
    assert len(Grid(grid={"method": "fedrec", "epsilon": [1, 2]}).rows()) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[grid]\nepsilom = [1]", "did you mean 'epsilon'"),
        ("[grid]\nepsilon = []", "no values"),
        ("[grid]\nreaders = 2.5", "a count, or a share"),
        ("[grid]\nseed = [1, 2]", "seeds"),
        ("[tune]\nepsilon = [1, 2]", "cannot be tuned"),
        ("[options]\nholdout = true\n[tune]\nclip = [1]", "holdout"),
        (f"[grid]\nclip = {[*range(1, 400)]}\nrounds = {[*range(1, 400)]}", "over 20,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_grid_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "grid.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Grid.load(tmp_path / "grid.toml")


def test_another_folder_is_never_written_into(data, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="not a report"):
        benchmark(data, tmp_path)
