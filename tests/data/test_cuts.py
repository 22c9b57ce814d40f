"""Dividing one log in time, and saying which impressions a command used."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fednews.shared.errors import InputError
from fednews.simulations.config import Config
from fednews.simulations.data.cuts import as_text, usual_cut
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.data.options import DataOptions
from fednews.simulations.evaluation import evaluate
from fednews.simulations.mind import read_split
from fednews.simulations.simulation import simulate
from scenes import exact, impressions_in

LAST_DAY = "2024-03-08T00:00:00Z"  # of the five that are generated
HOUR = np.timedelta64(1, "h")


@pytest.fixture(scope="module")
def log(data):
    return read_split(data / "train")


def with_rows(split, folder, times):
    """Copy a split, with impressions of one more reader at these times."""
    behaviors = shutil.copytree(split, folder) / "behaviors.tsv"
    rows = (f"{10**6 + i}\tstray\t{time}\t\tN1-1 N2-0\n" for i, time in enumerate(times))
    behaviors.write_text(behaviors.read_text() + "".join(rows))
    return folder


@pytest.mark.parametrize("holdout", [False, True])
@pytest.mark.parametrize(
    "times",
    [["3/9/2024 12:00:01 AM"], ["1/1/2030 1:00:00 PM"] * 2000, ["1/1/1999 1:00:00 PM"] * 2000],
    ids=["just after midnight", "many much later", "many much earlier"],
)
def test_one_reader_changes_no_others_training_data(data, tmp_path, times, holdout):
    options = DataOptions(holdout=holdout)
    before = Dataset(data / "train", options).training
    after = Dataset(with_rows(data / "train", tmp_path / "log", times), options).training
    assert [row for row in impressions_in(after) if row[0] != "stray"] == impressions_in(before)


@given(hours=st.integers(0, 23), stretch=st.sampled_from([0.001, 0.1, 0.3, 1, 1.4, 2, 6, 70]))
def test_a_fair_share_is_scored_however_long_the_log_and_whenever_its_days_end(log, hours, stretch):
    start = log.time.min()
    moved = replace(log, time=start + hours * HOUR + (log.time - start) * stretch)
    assert 0.1 < np.mean(moved.seconds >= usual_cut(moved)) < 0.55


def test_the_usual_cut_of_whole_days_is_the_last_midnight(log):
    assert as_text(usual_cut(log)) == LAST_DAY
    with pytest.raises(InputError, match="too short to divide"):
        usual_cut(replace(log, time=np.full_like(log.time, log.time[0])))


def test_a_run_records_its_cut_and_is_scored_by_it_later(data, encoder, tmp_path):
    folder = shutil.copytree(data / "train", tmp_path / "log")
    config = exact(encoder, rounds=1, trending_share=0)
    found = simulate(folder, tmp_path / "found", config)
    assert found["split_at"] == LAST_DAY
    assert LAST_DAY in found["privacy"]["conditional_on"]

    config = Config.over(config.model_dump(), None, {"split_at": "2024-03-07 01:00+01:00"})
    told = simulate(folder, tmp_path / "told", config)
    assert told["split_at"] == told["trained_on"]["until"] == "2024-03-07T00:00:00Z"
    assert "the cut" not in told["privacy"]["conditional_on"]
    assert evaluate(tmp_path / "told", folder)["auc"] == told["metrics"]["auc"]
    again = evaluate(tmp_path / "told", folder, split_at="2024-03-08")
    assert again["impressions"] == found["metrics"]["impressions"]


@pytest.mark.parametrize(
    ("where", "time", "cause"),
    [
        ("train", "2025-01-01", "run from 2024-03-04"),
        ("train", "tomorrow", "must be like"),
        (".", "2024-03-08", "has a dev split already"),
    ],
)
def test_a_cut_that_divides_nothing_is_refused(fednews, data, where, time, cause):
    assert cause in fednews("inspect", data / where, "--split-at", time, status=2)


def test_a_split_that_is_asked_for_by_its_own_name_is_whole(fednews, data, encoder, tmp_path):
    def inspect(*words):
        return json.loads(fednews("inspect", *words, "--json"))

    for name in ("train", "dev"):
        assert inspect(data / name, "--split", name) == inspect(data, "--split", name)
        assert fednews("inspect", data, "--split", name).startswith(f"{name}: {data / name}\n")
    assert "is a dev split" in fednews("inspect", data / "dev", "--split", "train", status=2)
    parts = [
        inspect(data / "train", "--split-at", LAST_DAY, "--split", n) for n in ("train", "dev")
    ]
    assert sum(part["impressions"] for part in parts) == inspect(data / "train")["impressions"]

    run, ranks = tmp_path / "run", tmp_path / "ranks.txt"
    report = simulate(data, run, exact(encoder, rounds=1))
    asked = [run, "--data", data / "dev", "--split", "dev"]
    assert f"dev: {data / 'dev'}\n" in fednews("evaluate", *asked)
    assert f"dev: {data / 'dev'}\n" in fednews("predict", *asked, "--out", ranks)
    assert len(ranks.read_text().splitlines()) == report["metrics"]["impressions"]


def test_scoring_the_training_split_is_not_called_dev(fednews, data, encoder, tmp_path):
    words = ["--data", data, "--dev", data / "train", "--out", tmp_path, "--encoder", encoder]
    output = fednews("simulate", *words, "--rounds", 1)
    assert f"Scored on train: {data / 'train'}" in output
    assert "dev" not in output.replace("device", "")


def test_every_condition_is_stated_also_after_sharding(fednews, encoder, tmp_path):
    draws = np.random.default_rng(0)
    (folder := tmp_path / "log").mkdir()
    lines = (
        f"{1709557509 + 600 * i} U{i % 60} N{article} Crime novels {'and books ' * article}\n"
        for i, article in enumerate(draws.integers(30, size=600))
    )
    (folder / "visits.log").write_text("".join(lines))
    own = f"{Path(__file__).parents[2] / 'examples' / 'own_format.py'}:FORMAT"
    report = simulate(folder, tmp_path / "run", exact(encoder, format=own, rounds=1))
    conditions = report["privacy"]["conditional_on"].split("; ")
    words = ["the catalogue", "first click", "the cut", "first shown"]
    assert all(word in text for word, text in zip(words, conditions, strict=True))

    fednews("shard", folder, "--format", own, "--out", tmp_path / "shards", "--nodes", 2)
    assert Dataset(tmp_path / "shards" / "server").train.conditions == conditions[:2]
