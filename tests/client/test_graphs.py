"""The ONNX graphs against torch and scikit-learn, and what a device will not run."""

import math
import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from sklearn.metrics import roc_auc_score

from fednews.client import Client, RefusalError
from fednews.client.feed.history import History
from fednews.client.feed.onnx_graph import OnnxGraph
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.server.training.quality import Quality
from fednews.simulations.article_files import read_article_file
from fednews.simulations.crowd import impressions_of
from fednews.simulations.log import Ragged
from fednews.simulations.mind import read_split
from fednews.simulations.scoring.scores import score
from gateway_scenes import vector_of
from local_gateway import serving
from scenes import Scene, exact

SHAPE = {"max_history": 12, "max_impressions": 3, "max_candidates": 9}
READERS, CLIP = 25, 4.0


def rows(ragged, values=None):
    return np.split(ragged.values if values is None else values, ragged.starts[1:])


def as_on_a_device(log):
    """MIND's histories stand still. A device's grows with each click, and has no repeats."""
    histories, latest = rows(log.history), {}
    shown, labels = rows(log.candidates), rows(log.candidates, log.labels)
    for i in np.lexsort([log.impression_ids, log.time]):
        histories[i] = latest.get(log.reader[i], list(dict.fromkeys(histories[i])))
        latest[log.reader[i]] = [*histories[i], *shown[i][labels[i]]]
    lengths = np.array([len(history) for history in histories], np.int32)
    return replace(log, history=Ragged(np.concatenate(histories).astype(np.int32), lengths))


def shown_now(log):
    """Devices date impressions as they record them. No article is about to turn an hour older."""
    now = int(time.time())
    hours = np.random.default_rng(0).integers(0, 100, len(log.articles))
    times = np.full_like(log.time, np.datetime64(now, "s"))
    return replace(log, time=times, publication_times=now - 3600.0 * hours - 60)


@pytest.fixture(scope="module")
def served(data, encoder, tmp_path_factory):
    """Devices of a server that starts from a part-trained model, with three directions."""
    folder, log = tmp_path_factory.mktemp("graphs"), read_split(data / "train")
    log = shown_now(log.select(log.reader < READERS))
    scene = Scene.of(as_on_a_device(log), exact(encoder, directions=3, vector_step=0.02, **SHAPE))
    scene.learner.begin_epoch()
    (folder / "run").mkdir()
    scene.recommender.save(folder / "run" / "weights.safetensors", {})
    articles = read_article_file(data / "train" / "news.tsv")
    catalogue = [
        replace(article, published=datetime.fromtimestamp(seconds, UTC))
        for article, seconds in zip(articles, log.published, strict=True)
    ]
    options = {"start_from": folder / "run", "public_logs": True, "clip": CLIP, **SHAPE}
    with serving(folder / "state", catalogue, **options) as address:
        clients = [Client.open(folder / f"{i}.db", address) for i in range(READERS)]
        for client, impressions in zip(clients, impressions_of(log, range(READERS)), strict=True):
            client.sync()
            for impression in impressions:
                client.record(*impression)
    return scene, clients, State.open(folder / "state")


def test_gradients_equal_those_of_the_harness(served):
    scene, clients, _ = served
    weights = scene.learner.device_weights()
    np.testing.assert_allclose(clients[0]._current().model.weights, weights, atol=1e-4)
    weights = weights + np.random.default_rng(0).normal(0, 0.05, len(weights)).astype(np.float32)
    expected = scene.clients().vectors(weights, scene.everyone)
    norms = np.linalg.norm(expected, axis=1, keepdims=True)
    assert norms.min() < CLIP < norms.max()
    for client, vector in zip(clients, expected / np.maximum(1, norms / CLIP), strict=True):
        model = client._current().model
        model.weights, own = weights, model.weights
        np.testing.assert_allclose(vector_of(client)[:-3], vector, atol=1e-5)
        model.weights = own


def test_scores_equal_those_of_evaluation(served):
    scene, clients, _ = served
    log, edition = scene.log, clients[0]._current()
    ids, catalogue = np.array(log.articles.ids), edition.catalogue
    expected = rows(log.candidates, score(scene.recommender, scene.encoded, log))
    for history, shown, wanted in zip(
        rows(log.history), rows(log.candidates), expected, strict=True
    ):
        history = catalogue.gather(ids[history[-12:]].tolist(), 12, {})
        many = np.tile(catalogue.find(ids[shown].tolist()), 9)  # more than one block
        scores = edition.model.scores(catalogue, history, many, time.time())
        np.testing.assert_allclose(scores, np.tile(wanted, 9), atol=2e-4)


def test_the_counters_are_the_mean_auc_of_the_floor_and_the_models_gain(served):
    _, clients, state = served
    floors, gains = [], []
    for client in clients:
        edition, each = client._current(), []
        with client._store.reading() as db:
            examples = edition.examples(History(db, 90), {})
        for example in examples:
            history = edition.catalogue.gather(example.history, 12, {})
            found = edition.catalogue.find(example.candidates)
            shown = edition.catalogue.vectors(found, len(found))
            floor = (shown.codes * shown.steps[:, None]) @ (history.steps @ history.codes)
            scores = edition.model.scores(edition.catalogue, history, found, example.shown_at)
            each.append([roc_auc_score(example.clicked, values) for values in (floor, scores)])
        floor, model = np.mean(each, 0)
        floors.append(floor)
        gains.append(np.clip(model - floor, -0.25, 0.25))
    total = sum(map(vector_of, clients))
    quality = Quality.read(
        total / (2 * READERS), noise=0, clip=CLIP
    )  # as many again have no clicks
    assert np.abs(gains).max() > 0.02
    assert quality.with_data == pytest.approx(0.5)
    assert quality.floor_auc == pytest.approx(np.mean(floors), abs=2e-3)
    assert quality.model_auc - quality.floor_auc == pytest.approx(np.mean(gains), abs=2e-3)
    assert Quality.read(total / READERS, noise=1, clip=CLIP) is None
    assert "declared public or outside" in status(state)["guarantee"]


def graph(*nodes, constants=(), **model):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    body = helper.make_graph(nodes, "g", [x], [y], constants)
    opset = [helper.make_opsetid("", 18)]
    return helper.make_model(body, ir_version=10, opset_imports=opset, **model).SerializeToString()


def external():
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], data_location=1)
    tensor.external_data.add(key="location", value="reader.db")
    return tensor


node = helper.make_node
INNER = helper.make_graph([], "inner", [], [])
LOCAL = helper.make_function("", "Neg", ["a"], ["b"], [node("Loop", ["a"], ["b"])], [])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (graph(node("Loop", ["x"], ["y"], body=INNER)), "'Loop', which is not allowed"),
        (graph(node("Div", ["x", "x"], ["y"])), "'Div'"),
        (graph(node("Neg", ["x"], ["y"], domain="com.microsoft")), "not allowed"),
        (graph(node("Neg", ["x"], ["y"], body=INNER)), "a graph inside"),
        (graph(node("Neg", ["x"], ["y"]), functions=[LOCAL]), "functions"),
        (graph(node("Add", ["x", "w"], ["y"]), constants=[external()]), "external data"),
        (
            graph(node("Cast", ["x"], ["s"], to=7), node("Expand", ["x", "s"], ["y"])),
            "depends on data",
        ),
        (graph(node("Tile", ["x", "x"], ["y"])), "'Tile'"),
        (
            graph(
                node("Expand", ["x", "x"], ["y"]),
                constants=[numpy_helper.from_array(np.ones(2), "x")],
            ),
            "depends on data",
        ),
        (graph(node("Add", ["x", "absent"], ["y"])), "cannot be loaded"),
        (b"\xff" * 9, "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_graph_that_could_do_more_than_arithmetic_is_refused(content, reason):
    with pytest.raises(RefusalError, match=reason):
        OnnxGraph(content)


def test_a_result_that_is_not_finite_or_has_another_length_is_zeros():
    log = OnnxGraph(graph(node("Log", ["x"], ["y"])))
    assert log.run({"x": np.float32([1, math.e])}, 2).tolist() == pytest.approx([0, 1])
    assert log.run({"x": np.float32([0, math.e])}, 2).tolist() == [0, 0]
    assert log.run({"x": np.float32([1, math.e])}, 3).tolist() == [0, 0, 0]
