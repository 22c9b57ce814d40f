"""Write one of everything that users store, with the fednews that is installed.

Run it once for each release, from that release's checkout, with its tests' helpers on the
path: `PYTHONPATH=tests/support python write.py FOLDER`. Then copy the folder beside this file,
under the release's number. `expected.json` has what that release itself read from the files.
"""

import json
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from fednews.client.stored_ledger import StoredLedger
from transformers import BertConfig, BertModel, BertTokenizer

from fednews.client import Policy
from fednews.server.service import articles
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.simulations.article_files import read_article_file
from fednews.simulations.benchmark.grid import Grid
from fednews.simulations.cluster.credentials import create
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.evaluation import evaluate
from fednews.simulations.generator import generate
from fednews.simulations.mind import read_news
from fednews.simulations.report.folder import benchmark
from fednews.simulations.simulation import simulate
from gateway_scenes import await_status, browse, devices, together
from local_flower import wait_until
from local_gateway import serving
from scenes import exact, fold_catalogue, make_plan

SMALL_BASIS = {"components": 4, "topics": 4}


def write_encoders(folder):
    """Write a tiny BERT, and a copy that declares pooling by its first token."""
    text = " ".join(read_news(folder / "data" / "train" / "news.tsv").titles).lower()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(re.findall(r"\w+", text)))]
    plain = folder / "encoder"
    BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(plain)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=64,
        initializer_range=0.2,
    )
    BertModel(config).save_pretrained(plain)
    declared = shutil.copytree(plain, folder / "declared-encoder")
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate([("", "Transformer"), ("1_Pooling", "Pooling")])
    ]
    (declared / "modules.json").write_text(json.dumps(modules))
    (declared / "1_Pooling").mkdir()
    pooling = {"word_embedding_dimension": 8, "pooling_mode_cls_token": True}
    (declared / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


def write_runs(folder):
    data, encoder = folder / "data", str(folder / "encoder")
    options = {"seed": 0, "min_cohort": 10, **SMALL_BASIS}
    config = exact(encoder, **options)
    simulate(data, folder / "run", config)
    simulate(data, folder / "declared-run", exact(str(folder / "declared-encoder"), **options))
    simulate(data / "train", folder / "one-split-run", config)
    careless = {"method": "central", "epsilon": 0.1, "delta": 0.5, "local_steps": 3}
    simulate(data, folder / "careless-run", exact(encoder, **options, **careless))

    def stop_before_round_two(transport, round_):
        if round_.query.number == 2:
            raise KeyboardInterrupt

    with (
        mock.patch.object(InProcess, "wait_for", stop_before_round_two),
        suppress(KeyboardInterrupt),
    ):
        simulate(data, folder / "interrupted", config)
    grid = folder / "grid.toml"
    grid.write_text("seeds = 1\naudit_trials = 0\n[grid]\nmin_cohort = 10")
    benchmark(data, folder / "report", Grid.load(grid, encoder=encoder, precision="fp32"))
    grid.unlink()
    for path in (folder / "report").iterdir():
        if path.is_file():
            path.unlink()
    shutil.rmtree(folder / "report" / "figures")
    return {"replay_auc": evaluate(folder / "run", data / "dev", protocol="replay")["auc"]}


def write_server_and_reader(folder):
    catalogue = read_article_file(folder / "data" / "train" / "news.tsv")
    options = {"population": 6, "min_cohort": 4, "horizon": "1s", "trending_share": 0}
    options |= {"encoder": str(folder / "encoder"), "max_history": 5, **SMALL_BASIS}
    with serving(folder / "state", catalogue, **options) as address:
        state = State.open(folder / "state")
        reader, *others = devices(state, address)
        browse(reader, 3)
        assert all(together([reader, *others]))
        await_status(state, "rounds_closed", 1)
        articles.retire(state, [article.id for article in catalogue[-64:]])
        wait_until(
            lambda: reader.sync() or len(reader.recommend(1000)) <= len(catalogue) - 64,
            60,
            "the articles to go",
        )
    for other in others:
        other._store.path.unlink()
    return {
        "clicks": reader.clicks,
        "feed": [article.id for article in reader.recommend(5)],
        "budget": asdict(reader.budget),
        "status": status(state),
    }


def write_node(folder):
    create(folder / "cluster", 1, "news.example", 9092, 9093)
    ledger = StoredLedger(folder / "ledger.db", Policy().budget, ["first", "second"])
    [mechanism] = make_plan(rounds=2).mechanisms.values()
    ledger.charge(np.array([0]), mechanism, b"one")
    ledger.charge(np.array([0, 1]), mechanism, b"two")


def main(folder):
    generate(folder / "data", 40, seed=2)
    for split in (folder / "data").iterdir():
        fold_catalogue(split, 120)
        (split / "entity_embedding.vec").unlink()
    write_encoders(folder)
    expected = {"folder": str(folder), **write_runs(folder), **write_server_and_reader(folder)}
    write_node(folder)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))
    for lock in [*folder.rglob("*.lock"), *folder.rglob("lock")]:
        lock.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
