"""`load_run`, logs in DataFrames, and the example notebook."""

from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pytest
from nbclient import NotebookClient

from fednews.shared.errors import InputError
from fednews.simulations import load_run, simulate
from fednews.simulations.evaluation import encode_for_scoring
from fednews.simulations.mind import read_split
from fednews.simulations.scoring.scores import score
from scenes import exact, trained_weights

NOTEBOOK = Path(__file__).parents[2] / "examples" / "workbench.ipynb"


@pytest.fixture(scope="module")
def run(data, encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    simulate(data, folder, exact(encoder, model="attentive", seed=0))
    return load_run(folder)


@pytest.fixture(scope="module")
def frames(data):
    log = read_split(data / "train")
    articles = log.articles
    owners = np.repeat(np.arange(len(log)), log.candidates.lengths)
    events = {
        "user": np.array(log.reader_ids)[log.reader[owners]],
        "item": np.array(articles.ids)[log.candidates.values],
        "timestamp": log.time[owners].astype("datetime64[ms]"),
        "impression": owners,
        "clicked": log.labels,
    }
    catalogue = {"id": articles.ids, "title": articles.titles, "category": articles.categories}
    return pl.DataFrame(events), pl.DataFrame(catalogue)


def test_recommend_scores_plain_headlines_as_the_run_scores_its_log(run, data):
    log = read_split(data / "dev")
    impression = np.array([log.history.lengths.argmax()])
    read, _ = log.history.places(impression)
    shown, _ = log.candidates.places(impression)
    titles = np.array(log.articles.titles)
    categories = dict(zip(log.articles.titles, log.articles.categories, strict=True))
    candidates = titles[log.candidates.values[shown]]
    ranked = run.recommend(titles[log.history.values[read]], candidates, categories)
    scores = score(run.recommender, encode_for_scoring(run.recommender, log, lambda s, _: s), log)
    expected = dict(zip(candidates, scores[shown], strict=True))
    assert dict(ranked.rows()) == pytest.approx(expected, abs=1e-4)
    assert ranked["score"].is_sorted(descending=True)
    assert len(run.recommend([], ["Never seen before"])) == 1
    assert run.recommend(candidates, []).is_empty()


def test_a_run_has_its_metrics_options_and_vectors(run):
    assert run.metrics["scores"].to_list() == ["model", "floor", "replay"]
    assert run.metrics["auc"][1] == run.report["floor"]["auc"]
    assert run.options["model"] == "attentive"
    vectors = run.vectors(["one title", "another", "one title"])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(vectors[0], vectors[2])
    for bad, cause in [("a title", "a list of headlines"), ([None], "only headlines")]:
        with pytest.raises(InputError, match=cause):
            run.vectors(bad)
    with pytest.raises(InputError, match="not a run"):
        load_run(run.folder.parent)


def test_a_run_of_the_last_release_opens():
    run = load_run(Path(__file__).parents[1] / "released" / "0.3.0" / "run")
    assert run.metrics["auc"][0] == run.report["metrics"]["auc"]
    assert run.history.is_empty()


def test_frames_train_as_the_same_tables_do_from_files(frames, encoder, tmp_path):
    events, articles = frames
    (tmp_path / "files").mkdir()
    events.write_csv(tmp_path / "files" / "events.csv")
    articles.write_csv(tmp_path / "files" / "articles.csv")
    config = exact(encoder, seed=0, trending_share=0)
    simulate(tmp_path / "files", tmp_path / "from files", config)
    simulate(events, tmp_path / "polars", config, articles=articles)
    indexed = articles.to_pandas().set_index("id")
    mixed = events.to_pandas().assign(unused=[{"a": 1}, *range(len(events) - 1)])
    report = simulate(mixed, tmp_path / "pandas", config, articles=indexed)
    assert report["data"].startswith("DataFrames")
    for name in ("polars", "pandas"):
        assert np.array_equal(*(trained_weights(tmp_path / each) for each in (name, "from files")))


def test_bad_frames_are_refused_with_the_cause(frames, data, encoder, tmp_path):
    events, articles = frames
    for given, cause in [
        (events.drop("timestamp").lazy(), "the events frame.*time"),
        ({"user": [1]}, "polars or pandas DataFrame"),
        (pd.DataFrame([[1, 2]], columns=["user", "user"]), "two different columns named user"),
        (data, "goes with a DataFrame"),
    ]:
        with pytest.raises(InputError, match=cause):
            simulate(given, tmp_path / "run", exact(encoder), articles=articles)


@pytest.mark.slow
def test_the_notebook_runs(encoder, tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    [settings] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    settings.source += f"\nREADERS = 300\nENCODER = {encoder!r}"
    NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert (tmp_path / "runs" / "workbench" / "export" / "model" / "modules.json").is_file()
