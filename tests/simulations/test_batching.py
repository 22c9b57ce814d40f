"""The batched harness against a plain loop over readers and impressions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import peers
from clients import batched_sum
from fednews.server.hardware import Hardware
from fednews.server.models.attentive import _attend
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import DeviceModel
from fednews.shared.catalogue import MAX_CLICKS
from fednews.simulations.devices import batching, virtual_clients
from fednews.simulations.devices.reader_gradients import ReaderGradients
from fednews.simulations.mind import read_split
from reference_workload import Clients, UserModel
from scenes import CPU, Scene, emptied, exact

SHAPE = {"max_history": 12, "max_impressions": 5, "max_candidates": 10}


def row(ragged, index, values=None):
    start = ragged.starts[index]
    return (ragged.values if values is None else values)[start : start + ragged.lengths[index]]


def plain_gradient(scene, weights, reader):
    log, epoch, shape = scene.log, scene.learner.publication.epoch, scene.config.shape
    article_table, model = ArticleTable.held(epoch, CPU.device), DeviceModel("timely", epoch)
    vector_to_parameters(torch.tensor(weights), model.parameters())

    def news(articles):
        numbers = torch.tensor([[[article + 1 for article in articles] or [0]]])
        return article_table[numbers].shifted(model.adapter(article_table.rows[numbers]))

    own = np.flatnonzero(log.reader == reader)
    own = sorted(own, key=lambda i: (log.time[i], log.impression_ids[i]))
    histories = {i: row(log.history, i) for i in own}
    shown = {i: row(log.candidates, i) for i in own}
    labels = {i: row(log.candidates, i, log.clicked) for i in own}
    losses = []
    for i in [i for i in own if 0 < labels[i].sum() < len(labels[i])][-shape.impressions :]:
        clicks = list(shown[i][labels[i]][:MAX_CLICKS])
        skips = list(shown[i][~labels[i]][: shape.candidates - len(clicks)])
        hours = (log.seconds[i] - log.published[clicks + skips]) // 3600
        candidates = replace(news(clicks + skips), ages=torch.tensor(hours).float()[None, None])
        scores = model.user(news(histories[i][-shape.history :]), candidates)[0, 0]
        margins = scores[: len(clicks), None] - scores[len(clicks) :]
        losses.append(-torch.sigmoid(2 * margins).log().mean())
    if not losses:
        return np.zeros_like(weights)
    grads = torch.autograd.grad(torch.stack(losses).mean(), list(model.parameters()))
    return parameters_to_vector(grads).numpy()


@pytest.fixture(scope="module", params=["as in MIND", "changing histories"])
def scene(request, data, encoder):
    log = emptied(read_split(data / "train"), reader=7)
    if request.param == "as in MIND":
        return Scene.of(log, exact(encoder, **SHAPE))
    shuffled = np.random.default_rng(0).permutation(log.history.values)
    log = replace(log, history=replace(log.history, values=shuffled))
    return Scene.of(log, exact(encoder, directions=4, **SHAPE))


def test_batched_sums_equal_one_client_at_a_time(scene, monkeypatch):
    readers, weights = scene.everyone, scene.learner.device_weights()
    impressions = np.bincount(scene.log.reader)
    assert {0, 1, 2} < set(impressions)
    assert impressions.max() > SHAPE["max_impressions"]
    assert (scene.log.history.lengths == 0).any()

    plain = np.stack([plain_gradient(scene, weights, reader) for reader in readers])
    norms = np.linalg.norm(plain, axis=1, keepdims=True)
    clip = float(np.median(norms))
    clipped = plain * clip / np.maximum(norms, clip)
    clients = scene.clients()
    for chunk in (5_000, 10_000_000):
        monkeypatch.setattr(batching, "CPU_CHUNK_VALUES", chunk)
        np.testing.assert_allclose(clients.vectors(weights, readers), plain, atol=1e-4)
        total = clients.clipped_sum(weights, readers, clip)
        np.testing.assert_allclose(total, clipped.sum(0), atol=5e-4)


def test_attentions_shortcut_has_the_derivatives_of_finite_differences():
    torch.manual_seed(0)
    present, same = torch.rand(3, 2, 5) < 0.8, (torch.rand(3, 2, 5, 4) < 0.4).double()
    shapes = [(3, 2, 5, 4), (3, 2, 1), (3, 2, 1)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(lambda s, *aims: _attend(present, s, same, *aims), inputs)


def test_emptying_one_reader_changes_no_other_update(scene):
    weights, busiest = scene.learner.device_weights(), np.bincount(scene.log.reader).argmax()
    before, after = scene.clients(), scene.clients(emptied(scene.log, busiest))
    expected = before.vectors(weights, scene.everyone)
    assert np.linalg.norm(expected[busiest]) > 0.1
    expected[busiest] = 0
    np.testing.assert_allclose(after.vectors(weights, scene.everyone), expected, atol=2e-5)
    sums = [clients.clipped_sum(weights, scene.everyone, 0.1) for clients in (before, after)]
    assert np.linalg.norm(sums[0] - sums[1]) == pytest.approx(0.1, rel=1e-3)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_adds_zeros_and_tells_no_one(scene, poison, capfd, recwarn):
    weights, publication = scene.learner.device_weights(), scene.learner.publication
    steps = publication.epoch.vectors.steps.copy()
    steps[scene.log.history.values[:300]] = poison
    with np.errstate(all="ignore"):
        vectors = replace(publication.epoch.vectors, steps=steps)
        poisoned = replace(publication, epoch=replace(publication.epoch, vectors=vectors))
        clients = virtual_clients.VirtualClients.on_held_vectors(scene.log, poisoned, CPU)
    healthy = np.flatnonzero(np.isfinite(clients.vectors(weights, scene.everyone)).all(1))
    assert 10 < len(healthy) < scene.log.readers - 10
    expected = scene.clients().clipped_sum(weights, healthy, 0.7)
    np.testing.assert_allclose(
        clients.clipped_sum(weights, scene.everyone, 0.7), expected, atol=1e-3
    )
    assert (*capfd.readouterr(), len(recwarn)) == ("", "", 0)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.03)])
def test_other_hardware_gives_the_same_sum_and_clips_as_tightly(
    scene, device, precision, tolerance
):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    weights, clients = (
        scene.learner.device_weights(),
        scene.clients(hardware=Hardware.choose(device, precision)),
    )
    expected = scene.clients().clipped_sum(weights, scene.everyone, 0.7)
    error = clients.clipped_sum(weights, scene.everyone, 0.7) - expected
    assert np.linalg.norm(error) < tolerance * np.linalg.norm(expected)
    alone = clients.clipped_sum(weights, scene.everyone[:1], 0.01)
    assert np.linalg.norm(alone) == pytest.approx(0.01, rel=1e-5)


def test_what_is_kept_between_rounds_changes_no_sum(scene):
    weights, kept = scene.learner.device_weights(), scene.clients()
    for step, again in [(1, True), (2, True), (-1, False)]:
        expected = scene.clients().clipped_sum(step * weights, scene.everyone, 0.7)
        found = kept.clipped_sum(step * weights, scene.everyone, 0.7, again)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert not kept.short or bool(kept.short._kept) == again


def test_a_sum_never_reads_a_value_back_from_its_device(scene):
    """The meta device has shapes and no values, so any such read fails."""
    hardware = Hardware(torch.device("meta"), bf16=False)
    total = scene.clients(hardware=hardware).sum_in_place(scene.everyone[:20], 0.7)
    assert total.is_meta
    assert len(total) == scene.learner.length


def test_large_layers_are_clipped_as_in_a_plain_loop():
    clients = Clients.draw(CPU.device).take(slice(40))
    model, twin = UserModel(fused=False), UserModel(fused=True)
    twin.load_state_dict(model.state_dict())
    assert sum(weight.numel() for weight in model.parameters()) == 561_601
    expected = peers.looped_sum(twin, peers.one_by_one(clients))
    torch.testing.assert_close(
        batched_sum(model, clients, CPU).float(), expected, atol=1e-5, rtol=0
    )


def test_weights_that_could_not_be_clipped_are_refused():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2))
    with pytest.raises(TypeError, match="LayerNorm"):
        ReaderGradients(model, lambda: model(torch.ones(3, 2)).sum(1))
