import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity
from transformers import AutoModel, AutoTokenizer

from fednews.server.models.residual import FLOOR_GAIN
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import click_losses
from fednews.server.text.encoder import TextEncoder
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.simulations.devices.examples import Examples
from fednews.simulations.mind import read_split
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.fitting import floor_of, untrained
from scenes import CPU, Scene, exact, few_articles


@pytest.fixture(scope="module")
def log(data):
    return read_split(data / "train")


def pooled_by_transformers(model, encoder, titles):
    inputs = AutoTokenizer.from_pretrained(encoder)(titles, padding=True, return_tensors="pt")
    mask = inputs["attention_mask"][..., None]
    return (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)


@pytest.mark.parametrize("layers", [0, 2])
def test_an_untrained_model_scores_as_the_floor(log, encoder, layers):
    recommender, encoded = untrained(log.articles, exact(encoder, encoder_layers=layers), CPU)
    with torch.no_grad():
        vectors = pooled_by_transformers(
            AutoModel.from_pretrained(encoder), encoder, log.articles.titles
        )
    vectors = torch.nn.functional.normalize(vectors).numpy()
    similar = cosine_similarity(vectors - vectors.mean(0))
    histories = np.split(log.history.values, log.history.starts[1:])
    shown = np.split(log.candidates.values, log.candidates.starts[1:])
    floor = [
        similar[np.ix_(history[-50:], candidates)].sum(0) / max(1, len(history[-50:]))
        for history, candidates in zip(histories, shown, strict=True)
    ]
    scores = score(floor_of(recommender), encoded, log) / FLOOR_GAIN
    np.testing.assert_allclose(scores, np.concatenate(floor), atol=0.008)  # devices hold bytes


def test_a_full_basis_gives_the_gradient_of_ordinary_backpropagation(log, encoder):
    count = 24
    log = few_articles(log.select(log.reader < 30), count)
    few = log.articles
    scene = Scene.of(log, exact(encoder, encoder_layers=2, components=32, directions=33))
    recommender, learner, news = scene.recommender, scene.learner, scene.recommender.news
    assert learner.lift.shape == (count, count)
    # Without the rounding to bytes, which alone would move the gradient by half a percent.
    epoch = learner.publication.epoch
    first, encoded = untrained(few, scene.config, CPU)
    unrounded = replace(
        epoch.vectors,
        codes=first.news.vectors(encoded)[:, 1:].numpy(),
        steps=np.ones(count, np.float32),
    )
    epoch = replace(epoch, basis_rows=epoch.rows(), vectors=unrounded)
    learner.publication = replace(learner.publication, epoch=epoch)
    total = scene.clients().clipped_sum(learner.device_weights(), scene.everyone, math.inf)
    learner.backpropagate(torch.from_numpy(total))
    federated = {name: weight.grad for name, weight in recommender.named_parameters()}

    # The whole encoder, padded and masked as transformers does it, with nothing cached or split.
    recommender.zero_grad()
    whole = AutoModel.from_pretrained(encoder)
    whole.encoder.layer[1], whole.encoder.layer[2] = news.upper.layers
    unit = torch.nn.functional.normalize
    content = unit(
        (unit(pooled_by_transformers(whole, encoder, few.titles)) - news.centre) @ news.components
    )
    vectors = torch.nn.functional.pad(content, (1, 0))
    vectors = vectors + news.head(news.basis.rows(content, scene.encoded.categories))
    article_table = ArticleTable.of(vectors, scene.encoded.categories)
    examples = Examples.cut(log, few.ids, scene.config.shape, CPU.device, recommender.architecture)
    loss = 0
    for reader in range(log.readers):
        batch = examples.of_reader(reader)
        inputs = batch.with_context(article_table[batch.history], article_table[batch.candidates])
        loss += click_losses(recommender.user(*inputs), batch)
    loss.backward()

    assert federated["news.upper.layers.0.attention.self.query.weight"].norm() > 0.01
    for name, weight in recommender.named_parameters():
        assert (federated[name] - weight.grad).norm() < 1e-3 * weight.grad.norm() + 1e-5, name


def test_the_basis_is_orthonormal_and_the_adapter_tracks_the_head(log, encoder):
    scene = Scene.of(log, exact(encoder, components=8, topics=8, directions=3))
    epoch = scene.learner.publication.epoch
    basis = epoch.rows() / np.linalg.norm(epoch.rows(), axis=0)
    np.testing.assert_allclose(basis.T @ basis, np.eye(basis.shape[1]), atol=5e-3)
    adapter = scene.learner.device_weights()[-3 * basis.shape[1] :].reshape(3, -1)
    wanted = scene.recommender.news.vectors(scene.encoded, 3).numpy()
    assert np.abs(epoch.vectors.to_floats()[:, :3] - wanted).max() > 0.05
    np.testing.assert_allclose(
        epoch.vectors.to_floats()[:, :3] + epoch.rows() @ adapter.T, wanted, atol=0.006
    )


def test_new_articles_and_categories_get_vectors_from_the_same_map(log, encoder):
    scene = Scene.of(log, exact(encoder))
    category, title = log.articles.categories[5], log.articles.titles[5]
    new = Articles(
        list("abcd"), [category, "chess", "chess", "opera"], [title, "Gambit", "", "x " * 999]
    )
    epoch = scene.recommender.news.epoch(scene.recommender.news.encode(new))
    known = scene.recommender.news.epoch(scene.encoded)
    np.testing.assert_allclose(
        epoch.vectors.to_floats()[0], known.vectors.to_floats()[5], atol=1e-3
    )
    assert np.isfinite(epoch.vectors.to_floats()).all()
    categories = epoch.vectors.categories
    assert categories[1] == categories[2] != categories[3] > known.vectors.categories.max()


def test_the_cache_is_keyed_by_encoder_and_text(encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDNEWS_CACHE", str(tmp_path))
    folder = shutil.copytree(encoder, tmp_path / "copy")
    batches = []

    def rows(*texts):
        batches.clear()
        text_encoder = TextEncoder(str(folder), 0, CPU)
        return text_encoder.frozen(
            list(texts), lambda steps, _: batches.extend(steps) or steps
        ).rows

    first = rows("gale warnings", "crime novels")
    assert torch.equal(rows("crime novels", "bond yields", "gale warnings")[[2, 0]], first)
    assert [text for batch in batches for text in batch] == ["bond yields"]
    model = AutoModel.from_pretrained(folder)
    torch.nn.init.normal_(model.embeddings.word_embeddings.weight)
    model.save_pretrained(folder)
    assert not torch.allclose(rows("gale warnings"), first[:1], atol=0.01)


def test_a_wrong_encoder_is_named(encoder, tmp_path):
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        TextEncoder(str(tmp_path), 0, CPU)
    with pytest.raises(InputError, match="is not a folder"):
        TextEncoder(str(tmp_path / "absent"), 0, CPU)
    with pytest.raises(InputError, match="has 3 layers"):
        TextEncoder(encoder, 4, CPU).frozen(["a"])
