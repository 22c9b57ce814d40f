"""`fednews export`, and loading what it writes in a process that cannot import fednews."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoModel

from fednews.shared.errors import InputError
from fednews.simulations import export, load_run, simulate
from fednews.simulations.mind import read_news
from scenes import exact

pytestmark = pytest.mark.slow
DECLARED = str(Path(__file__).parents[1] / "released" / "0.3.0" / "declared-encoder")
RUNS = {
    "layers": {"encoder_layers": 2, "encoder_learning_rate": 0.01},
    "declared": {"encoder": DECLARED},
    "directions": {"directions": 9},
    "plm-nr": {"model": "plm-nr", "encoder_learning_rate": 0.01},
    "naml": {"model": "naml"},
    "pp-rec": {"model": "pp-rec"},
}
LOADER = """
import json, sys
sys.modules["fednews"] = None  # so that importing it fails
from sentence_transformers import SentenceTransformer

folders, titles = json.load(sys.stdin)
models = {folder: SentenceTransformer(folder, trust_remote_code=trust) for folder, trust in folders}
json.dump({folder: model.encode(titles).tolist() for folder, model in models.items()}, sys.stdout)
"""


@pytest.fixture(scope="module")
def exports(small_data, encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    results = {}
    data = shutil.copytree(small_data, folder / "data")
    for news in data.glob("*/news.tsv"):  # as in a publisher's log, nothing has a subcategory
        rows = [line.split("\t") for line in news.read_text("utf-8").splitlines()]
        news.write_text("".join("\t".join([*r[:2], "", *r[3:]]) + "\n" for r in rows), "utf-8")
    for name, options in RUNS.items():
        settings = {"encoder": encoder, "method": "central", "epochs": 1, "trending_share": 0}
        simulate(data, folder / name, exact(**settings | options))
        results[name] = load_run(folder / name), export(folder / name, folder / f"{name}-export")
    return results


def test_the_model_gives_the_same_vectors_without_fednews(exports, small_data):
    titles = read_news(small_data / "dev" / "news.tsv").titles[-40:]
    titles += ["Unheard-of WORDS, and ünïcode", " ".join(titles), ""]
    folders = [(result["model"], result["has_code"]) for _, result in exports.values()]
    given = json.dumps([folders, titles])
    done = subprocess.run(
        [sys.executable, "-c", LOADER], input=given, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    for name, (run, result) in exports.items():
        # With more directions, the run's head reads vectors that were rounded to a byte.
        tolerance = 2e-3 if name == "directions" else 2e-5
        np.testing.assert_allclose(
            found[result["model"]], run.vectors(titles), atol=tolerance, err_msg=name
        )
    assert [name for name, (_, each) in exports.items() if not each["has_code"]] == list(RUNS)[:2]


@pytest.mark.parametrize("name", ["layers", "plm-nr"])
def test_transformers_loads_layers_that_moved_as_far_as_the_run_says(exports, encoder, name):
    run, result = exports[name]
    before, after = (AutoModel.from_pretrained(each) for each in (encoder, result["model"]))
    shares = []
    for old, new in zip(before.encoder.layer, after.encoder.layer, strict=True):
        start, end = (torch.cat([w.detach().flatten() for w in m.parameters()]) for m in (old, new))
        shares.append(float(torch.dist(start, end) / start.norm()))
    drift = run.report["encoder_drift"]
    assert shares == pytest.approx([0, *drift["by_layer"]], rel=1e-4)
    assert min(drift["by_layer"]) > 0
    assert 0 < drift["title_cosine"] < 0.9999
    assert exports["naml"][0].report["encoder_drift"] is None


def test_the_catalogue_has_every_article_once_with_its_vector(exports, small_data):
    run, result = exports["layers"]
    table = pl.read_parquet(result["catalogue"])
    ids = {
        id_ for part in ("train", "dev") for id_ in read_news(small_data / part / "news.tsv").ids
    }
    assert sorted(table["id"]) == sorted(ids)
    np.testing.assert_allclose(table["vector"].to_numpy(), run.vectors(table["title"]), atol=1e-5)
    assert table["appeal"].std() > 0
    assert (result["title_only"], exports["naml"][1]["title_only"]) == (False, True)


def test_the_command_says_how_to_load_it_and_overwrites_nothing(exports, tmp_path, fednews):
    run, _ = exports["declared"]
    flags = [run.folder, "--out", tmp_path / "out"]
    assert f"SentenceTransformer('{tmp_path}/out/model')" in fednews("export", *flags)
    assert "already exists" in fednews("export", *flags, status=2)
    with pytest.raises(InputError, match="not a run"):
        export(tmp_path, tmp_path / "other")
