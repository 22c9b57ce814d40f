"""Every model, and one of a user's own."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from fednews.server.config.presets import MODELS
from fednews.server.models import Convolution, Recurrent, SelfAttention
from fednews.server.models.architecture import architecture, trainable
from fednews.server.text.inputs import Text
from fednews.shared.errors import InputError
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.evaluation import evaluate
from fednews.simulations.generator import generate
from fednews.simulations.mind import read_split
from fednews.simulations.scoring.metrics import measure
from fednews.simulations.scoring.scores import score
from fednews.simulations.simulation import simulate
from fednews.simulations.training.fitting import untrained
from fednews.simulations.training.pooled import train_central
from fednews.simulations.training.server_side import flatten
from scenes import CPU, Scene, emptied, exact, few_articles, fold_catalogue

PROJECT = Path(__file__).parents[2]
OWN = f"{PROJECT}/examples/own_news_encoder.py:MODEL"
EVERY = [*MODELS, OWN]
SMALL = {"max_history": 6, "max_impressions": 3, "layer_dropout": 0, "encoder_layers": 0}


def name(model):
    return "own" if model == OWN else None


@pytest.fixture(scope="module")
def log(data):
    log = few_articles(read_split(data / "train"), 200)
    return emptied(log.select(log.reader < 12), reader=3)


def one_at_a_time(clients, reader):
    """Plain autograd, on one impression at a time, so that nothing is padded."""
    rows = clients.examples.by_reader
    impressions = rows.padded(torch.tensor([reader]), int(rows.lengths[reader]))[0]
    weights, personal = trainable(clients.model), torch.zeros(1, 1, clients.architecture.personal)
    total = torch.zeros(sum(weight.numel() for weight in weights))
    for impression in impressions:
        batch = clients.examples.pooled(impression[None])
        if clients.architecture.personal:
            batch = batch._replace(personal=personal.clone().requires_grad_())
        loss = clients._losses(clients.model, batch)[0]
        parts = torch.autograd.grad(loss, weights, materialize_grads=True)
        total += torch.cat([part.flatten() for part in parts]) / len(impressions)
        if clients.architecture.personal:  # each impression's step is taken from zero
            zero = torch.zeros_like(personal, requires_grad=True)
            loss = clients._losses(clients.model, batch._replace(personal=zero))[0]
            personal = personal - 0.1 * torch.autograd.grad(loss, zero)[0]
    return total.numpy()


@pytest.mark.parametrize("model", EVERY, ids=name)
def test_batched_gradients_equal_one_at_a_time_ones(log, encoder, model):
    config = exact(encoder, model=model, **SMALL)
    recommender, encoded = untrained(log.articles, config, CPU)
    sides = [VirtualClients.on_whole_model(log, recommender, encoded, config)]
    if not recommender.architecture.personal_news:
        sides.append(Scene.of(log, config).clients())
    for clients in sides:
        readers, weights = np.arange(log.readers), flatten(trainable(clients.model))
        weights += np.random.default_rng(0).normal(0, 0.01, len(weights)).astype(np.float32)
        clients.load(weights)
        assert (model == OWN) == all(len(places) == 1 for places, _ in clients.chunks(readers))
        plain = np.stack([one_at_a_time(clients, reader) for reader in readers])
        norms = np.linalg.norm(plain, axis=1, keepdims=True)
        clip = float(np.median(norms))
        assert np.linalg.norm(clients.vectors(weights, readers) - plain) < 1e-3 * np.linalg.norm(
            plain
        )
        expected = (plain * clip / np.maximum(norms, clip)).sum(0)
        assert np.linalg.norm(clients.clipped_sum(weights, readers, clip) - expected) < 2e-3 * clip


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Each article is replaced by the first of its topic. That leaves only readers' own tastes."""
    folder = tmp_path_factory.mktemp("planted")
    generate(folder, 1500, seed=2)
    for split in folder.iterdir():
        fold_catalogue(split, 24)
    return read_split(folder / "train"), read_split(folder / "dev")


@pytest.mark.parametrize("model", EVERY, ids=name)
def test_every_model_learns_the_planted_tastes(planted, encoder, model):
    train, dev = planted
    dev = dev.select(np.arange(len(dev)) % 2 == 0) if model == "npa" else dev  # it scores slowly
    options = SMALL | {"max_impressions": 8, "max_candidates": 16, "epochs": 1, "batch_size": 64}
    config = exact(encoder, method="central", model=model, seed=0, residual=False, **options)
    recommender, encoded = untrained(train.articles, config, CPU)
    held = recommender.news.encode(dev.articles)

    def auc(log):
        return measure(score(recommender, held, log), log.candidates, log.labels).auc

    seen = train.select(np.arange(len(train)) % 4 == 0)
    before = auc(seen)
    train_central(recommender, encoded, train, config, lambda steps, _: steps)
    strangers = np.random.default_rng(0).permutation(dev.history.values)
    with_strangers = auc(replace(dev, history=replace(dev.history, values=strangers)))
    assert auc(seen) > before + 0.005
    assert auc(dev) > max(0.5, with_strangers) + 0.02


@pytest.mark.parametrize("model", EVERY[1:], ids=name)
def test_every_pairing_trains_or_is_refused_with_the_reason(small_data, encoder, tmp_path, model):
    options = {"model": model, "rounds": 1, **SMALL}
    if model != "attentive":  # it has no such layers
        options["layer_dropout"] = 0.2
    first = untrained(read_split(small_data / "train").articles, exact(encoder, **options), CPU)[0]
    for method, own in [("private", {"min_cohort": 10}), ("central-dp", {})]:
        config, run = exact(encoder, method=method, **options, **own), tmp_path / method
        if (model, method) == ("npa", "private"):
            with pytest.raises(InputError, match="its news vectors depend on the reader"):
                simulate(small_data, run, config)
            continue
        report = simulate(small_data, run, config)
        assert 1.9 < report["privacy"]["epsilon"] <= 2
        reads_ages = model == "pp-rec"
        assert ("conditional_on" in report["privacy"]) == (reads_ages or method == "private")
        saved = load_file(run / "weights.safetensors")
        # No reader's own vector is among them.
        assert saved.keys() == first.state_dict().keys()
        changed = {
            key.split(".")[0]
            for key, weight in first.state_dict().items()
            if not weight.equal(saved[key])
        }
        assert changed == {"news", "user"}
    again = evaluate(run, small_data / "dev", model=model)
    assert again["auc"] == pytest.approx(report["metrics"]["auc"], abs=1e-6)


@pytest.mark.parametrize("model", ["lstur", "npa"])
def test_a_readers_own_vector_moves_from_zero(log, encoder, model):
    config = exact(encoder, model=model, **SMALL)
    clients = VirtualClients.on_whole_model(log, *untrained(log.articles, config, CPU), config)
    assert clients.personal_vectors(np.arange(log.readers)).any()


def test_central_keeps_readers_vectors_and_a_file_never_chooses_code(small_data, encoder, tmp_path):
    report = simulate(
        small_data, tmp_path / "a", exact(encoder, method="central", model="LSTUR", **SMALL)
    )
    assert load_file(tmp_path / "a" / "weights.safetensors")["reader_vectors"].any()
    assert evaluate(tmp_path / "a", small_data / "dev")["auc"] == report["metrics"]["auc"]
    simulate(small_data, tmp_path / "b", exact(encoder, method="central", model=OWN, **SMALL))
    with pytest.raises(InputError, match="if you trust that code"):
        evaluate(tmp_path / "b", small_data / "dev")
    assert (PROJECT / "examples" / "own_model.py").read_text() in (
        PROJECT / "docs" / "models.md"
    ).read_text()


def test_a_model_that_mixes_readers_cannot_leak_one_into_another(log, encoder, tmp_path):
    source = (PROJECT / "examples" / "own_news_encoder.py").read_text()
    mixing = source.replace(
        "history.content(), h", "history.content() + history.content().mean(0), h"
    )
    (tmp_path / "mixing.py").write_text(mixing)
    config = exact(encoder, model=f"{tmp_path}/mixing.py:MODEL", **SMALL)
    recommender, encoded = untrained(log.articles, config, CPU)
    weights, readers = flatten(trainable(recommender)), np.arange(log.readers)
    before, after = (
        VirtualClients.on_whole_model(each, recommender, encoded, config).clipped_sum(
            weights, readers, 0.01
        )
        for each in (log, emptied(log, 0))
    )
    assert mixing != source
    assert np.linalg.norm(before - after) == pytest.approx(0.01, rel=1e-3)


def test_the_layers_equal_torchs():
    torch.manual_seed(0)
    items, present = torch.randn(2, 5, 6), torch.tensor([[True] * 5, [True] * 3 + [False] * 2])
    ours, gru = Recurrent(6, 4), nn.GRU(6, 4, batch_first=True)
    ours.from_item.weight, ours.from_state.weight, ours.from_item.bias, ours.from_state.bias = (
        gru.parameters()
    )
    torch.testing.assert_close(ours(items, present)[1], gru(items[1, :3])[1][0])

    ours, conv = Convolution(6, 4), nn.Conv1d(6, 4, 3, padding=1)
    ours.filters.weight.data, ours.filters.bias = conv.weight.mT.flatten(1), conv.bias
    torch.testing.assert_close(ours(items, present)[1, :3], conv(items[1, :3].T).T.relu())

    ours, attention = SelfAttention(6, 2, 3), nn.MultiheadAttention(6, 2, batch_first=True)
    ours.project.weight, ours.project.bias = attention.in_proj_weight, attention.in_proj_bias
    expected = attention(items, items, items, key_padding_mask=~present)[0]
    torch.testing.assert_close(attention.out_proj(ours(items, present)), expected)


def test_the_published_sizes():
    def size(module):
        return sum(weight.numel() for weight in module.parameters())

    assert size(architecture("plm-nr").user(400)) == 561_601
    fedrec, glove = architecture("fedrec"), type("Sizes", (), {"word": 300})
    assert size(fedrec.news(glove)) + size(fedrec.user(400)) == pytest.approx(2.5e6, rel=0.02)


def test_words_come_from_a_glove_file_and_entities_from_minds(small_data, encoder, tmp_path):
    split = shutil.copytree(small_data / "train", tmp_path / "train")
    mention = json.dumps(
        [{"WikidataId": "Q7", "OccurrenceOffsets": [4], "SurfaceForms": ["Rye Bay"]}]
    )
    with (split / "news.tsv").open("a") as file:
        file.write(f"A\ttravel\tcoast\tSee Rye Bay now\t\t\t{mention}\t[]\n")
    (split / "entity_embedding.vec").write_text("Q1\t1\t1\t\nQ7\t0.5\t-2\t\n")
    (glove := tmp_path / "glove.txt").write_text(
        "4 3\nsee 1 2 3\n. . . 0.1 0.1 0.1\n\nRye 4 5 6\nrye 0 0 7\n"
    )
    articles = read_split(split).articles
    config = exact(encoder, model="dkn", word_vectors=str(glove))
    text = Text(untrained(articles, config, CPU)[1].table, torch.tensor([articles.ids.index("A")]))
    assert text.title[0][0].tolist() == [[1, 2, 3], [4, 5, 6], [0, 0, 0], [0, 0, 0]]
    assert text.entities[0][0].tolist() == [[0, 0], [0.5, -2], [0.5, -2], [0, 0]]

    (split / "entity_embedding.vec").unlink()
    table = untrained(read_split(split).articles, config, CPU)[1].table
    assert not Text(table, torch.arange(9)).entities[0].any()
    glove.write_text("see 1 2 3\nrye 4 5\n")
    with pytest.raises(InputError, match="line 2: expected a name and 3 numbers"):
        untrained(articles, config, CPU)


def test_pp_rec_reads_ages_and_no_click_but_its_own_readers(log, encoder):
    config = exact(encoder, model="pp-rec", **SMALL)
    recommender, encoded = untrained(log.articles, config, CPU)
    scores = score(recommender, encoded, log)
    assert np.array_equal(scores, score(recommender, encoded, replace(log, clicked=~log.labels)))
    at_once = replace(log, time=np.full_like(log.time, log.time[0]))
    assert not np.allclose(scores, score(recommender, encoded, at_once))
