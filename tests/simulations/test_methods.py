"""FedRec, Efficient-FedRec and DP-FedAvg, against plain training and outside accountants."""

import math

import dp_accounting
import numpy as np
import pytest
import torch
from scipy import stats

from fednews.server.models.architecture import trainable
from fednews.server.recommending.device_model import click_losses
from fednews.server.recommending.end_to_end import pooled_scores
from fednews.shared.errors import InputError
from fednews.shared.protocol.rounds import Query
from fednews.simulations.config import Config
from fednews.simulations.devices.examples import Examples
from fednews.simulations.methods import efficient_fedrec
from fednews.simulations.mind import read_split
from fednews.simulations.simulation import simulate
from fednews.simulations.training.server_side import flatten
from scenes import CPU, emptied, exact, started, without_clicks

SMALL = {"max_history": 6, "max_impressions": 3, "layer_dropout": 0, "seed": 0}


@pytest.fixture(scope="module")
def log(small_data):
    return emptied(read_split(small_data / "train"), reader=3)


def started_small(log, encoder, **options):
    return started(log, exact(encoder, **SMALL | options))


def central_gradient(server, log, readers):
    """One backward pass from the titles to the mean loss of these readers' samples."""
    recommender, settings = server.recommender, server.config
    parts = recommender.architecture
    examples = Examples.cut(log, log.articles.ids, settings.shape, CPU.device, parts)
    rows = examples.by_reader
    samples = torch.cat([rows.padded(torch.tensor([r]), int(rows.lengths[r]))[0] for r in readers])
    batch = examples.pooled(samples)
    scores = pooled_scores(recommender, server.encoded, batch)
    loss = click_losses(scores, batch, settings.loss).mean()
    gradients = torch.autograd.grad(loss, trainable(recommender))
    articles = torch.cat([batch.history.flatten(), batch.candidates.flatten()]).unique()
    return torch.cat([part.flatten() for part in gradients]).numpy(), articles[articles > 0] - 1


def gradient_of(server):
    return torch.cat([weight.grad.flatten() for weight in trainable(server.recommender)]).numpy()


@pytest.mark.parametrize(
    ("masks", "kept", "tolerance"), [(False, 10**9, 1e-4), (False, 0, 1e-4), (True, 10**9, 0.02)]
)
def test_the_split_gradient_is_that_of_end_to_end_backpropagation(
    log, encoder, monkeypatch, masks, kept, tolerance
):
    monkeypatch.setattr(efficient_fedrec, "KEPT_VALUES", kept)
    method, server = started_small(
        log, encoder, method="efficient-fedrec", encoder_layers=2, group_size=8, masks=masks
    )
    expected, union = central_gradient(server, log, server.sample(0, 8))
    assert method.server_step(server, 0) == 8
    assert server.recommender.news.upper.layers[0].attention.self.query.weight.grad.any()
    assert np.linalg.norm(gradient_of(server) - expected) < tolerance * np.linalg.norm(expected)
    privacy = method.privacy(server).as_json()
    assert (privacy["epsilon"], privacy["mean_union"]) == (None, len(union))
    assert "No differential privacy" in privacy["revealed"]


def test_fedrec_without_clip_or_noise_takes_one_central_step(log, encoder):
    method, server = started_small(
        log, encoder, method="fedrec", coordinate_clip=math.inf, laplace_scale=0, sample_rate=0.4
    )
    before = flatten(trainable(server.recommender))
    expected, _ = central_gradient(server, log, server.sample(0, 12))
    method.server_step(server, 0)
    step = before - flatten(trainable(server.recommender))
    assert np.linalg.norm(step - 0.5 * expected) < 1e-3 * np.linalg.norm(expected)
    assert method.privacy(server).as_json()["epsilon"] is None


def test_fedrec_clips_each_value_then_adds_laplace_noise_and_reports_the_composed_epsilon(
    log, encoder
):
    def upload(**options):
        method, server = started_small(
            log, encoder, method="fedrec", coordinate_clip=1e-4, **options
        )
        weights = flatten(trainable(server.recommender))
        total = server.transport.gather(
            Query(0, "update", len(weights) + 1, weights), np.array([0])
        ).total
        return method.privacy(server).as_json(), total[:-1] / total[-1]

    (_, clipped), (privacy, noised) = upload(laplace_scale=0), upload(sample_rate=1, rounds=3)
    assert np.abs(clipped).max() == pytest.approx(1e-4)
    assert stats.kstest((noised - clipped)[:200_000], "laplace", (0, 0.015)).pvalue > 0.001
    one = dp_accounting.pld.privacy_loss_distribution.from_laplace_mechanism(0.015, 1e-4)
    assert privacy["epsilon_per_coordinate"] == pytest.approx(
        one.get_epsilon_for_delta(0), rel=0.02
    )
    assert privacy["epsilon"] == pytest.approx(3 * len(noised) * 1e-4 / 0.015)
    assert "number of samples" in privacy["revealed"]


def test_central_dp_samples_at_its_rate_and_adds_the_noise_that_an_outside_accountant_wants(
    small_data, encoder, tmp_path
):
    log = read_split(without_clicks(small_data, tmp_path / "data") / "train")
    method, server = started_small(log, encoder, method="central-dp", rounds=40, directions=8)
    sizes, noise, gather = [], [], server.transport.gather
    server.transport.gather = lambda query, asked: sizes.append(len(asked)) or gather(query, asked)
    for number in range(40):
        method.server_step(server, number)
        noise.append(gradient_of(server) * 0.2 * log.readers / 0.7)
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((6, 4.8), rel=0.4)
    assert stats.normaltest(np.ravel(noise)).pvalue > 0.001
    event = dp_accounting.PoissonSampledDpEvent(
        0.2, dp_accounting.GaussianDpEvent(float(np.std(noise)))
    )
    measured = dp_accounting.pld.PLDAccountant().compose(event, 40).get_epsilon(1e-6)
    assert measured == pytest.approx(method.privacy(server).as_json()["epsilon"], rel=0.03)
    assert method.privacy(server).as_json()["epsilon"] <= 2


@pytest.mark.parametrize("steps", [1, 3])
def test_a_central_dp_update_is_local_descent_and_is_clipped(log, encoder, steps):
    def update(clip):
        _, server = started_small(log, encoder, method="central-dp", local_steps=steps, clip=clip)
        start = flatten(trainable(server.recommender))
        query = Query(0, "update", len(start), start)
        return server, start, server.plain_sum(query, np.array([0])).total

    assert np.linalg.norm(update(0.01)[2]) == pytest.approx(0.01, rel=1e-4)
    server, start, sent = update(1e6)
    optimiser = torch.optim.SGD(weights := trainable(server.recommender), 0.1)
    for _ in range(steps):
        parts = torch.tensor(central_gradient(server, log, [0])[0]).split(
            [w.numel() for w in weights]
        )
        for weight, part in zip(weights, parts, strict=True):
            weight.grad = part.view_as(weight)
        optimiser.step()
    np.testing.assert_allclose(0.1 * steps * sent, start - flatten(weights), atol=1e-5)


def test_a_method_chooses_its_papers_model_and_settings_unless_told_otherwise():
    paper = Config.resolve(method="Efficient-FedRec")
    assert (paper.model, paper.encoder_layers, paper.rounds, paper.max_candidates) == (
        "plm-nr",
        6,
        2000,
        21,
    )
    assert Config.resolve(method="fedrec", rounds=5).model_dump(include={"model", "rounds"}) == {
        "model": "fedrec",
        "rounds": 5,
    }
    assert Config.resolve(method="efficient-fedrec", model="nrms").encoder_layers == 0
    with pytest.raises(InputError, match="accept only private and local"):
        paper.deployed()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "efficient-fedrec", "model": "npa"}, "depend on the reader"),
        ({"method": "fedrec", "masks": True}, "no secure aggregation"),
        ({"model": "nrms", "encoder_layers": 1}, "no encoder_layers"),
        ({"word_vectors": "glove.txt"}, "takes no word_vectors"),
        ({"model": "bert"}, "must be one of timely"),
        ({"model": "absent.py:MODEL"}, "cannot load the model"),
        ({"method": "central-dp", "max_participations": 1}, "central-dp does not read it"),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(small_data, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        simulate(small_data, tmp_path, Config.resolve(**options))
