"""DP-FTRL: the noise that it really adds, against scipy's matrices and Google's accountant."""

import dp_accounting
import numpy as np
import pytest
from scipy import linalg, stats

from fednews.simulations.mind import read_split
from scenes import exact, started, without_clicks

ROUNDS, GROUPS, CLIP = 13, 4, 0.7


@pytest.fixture(scope="module")
def log(small_data, tmp_path_factory):
    return read_split(
        without_clicks(small_data, tmp_path_factory.mktemp("ftrl") / "data") / "train"
    )


def observed(log, encoder, numbers):
    """Return the method, its server, each round's noise in clips, and who was asked in each."""
    options = {"rounds": ROUNDS, "sample_rate": 1 / GROUPS, "directions": 16, "seed": 0}
    method, server = started(log, exact(encoder, method="dp-ftrl", **options))
    means, asked, gather = [], [], server.transport.gather
    server.transport.gather = lambda query, some: asked.append(some) or gather(query, some)
    server.step = lambda gradient, scale: means.append(gradient)
    for number in numbers:
        method.server_step(server, number)
    noise = [mean * len(some) / CLIP for mean, some in zip(means, asked, strict=True)]
    return method, server, np.array(noise), asked


def test_the_noise_gives_the_stated_epsilon_by_an_outside_accountant(log, encoder):
    method, server, noise, asked = observed(log, encoder, range(ROUNDS))
    root = linalg.sqrtm(np.tri(ROUNDS)).real
    root = np.triu(root, 1 - GROUPS)
    independent = root @ noise
    assert stats.normaltest(independent.ravel()).pvalue > 0.001
    assert np.abs(np.corrcoef(independent) - np.eye(ROUNDS)).max() < 0.1
    # What the correlation is for: independent noise of the same ε would add up to more.
    assert noise.sum(0).std() < 0.7 * np.sqrt(ROUNDS) * independent.std()

    for rounds in (5, ROUNDS):
        sensitivity = 0
        for reader in range(log.readers):
            own = root[:rounds, [n for n in range(rounds) if reader in asked[n]]]
            sensitivity = max(sensitivity, np.sqrt(np.abs(own.T @ own).sum()))
        event = dp_accounting.GaussianDpEvent(float(independent.std() / sensitivity))
        measured = dp_accounting.pld.PLDAccountant().compose(event).get_epsilon(1e-6)
        assert measured == pytest.approx(method.epsilon_after(server, rounds), rel=0.03)
    assert 1.95 < method.privacy(server).epsilon <= 2


def test_a_round_that_was_cut_short_leaves_later_noise_as_it_would_have_been(log, encoder):
    _, _, whole, _ = observed(log, encoder, range(4))
    _, _, broken, _ = observed(log, encoder, [0, 1, 3])
    np.testing.assert_allclose(broken, whole[[0, 1, 3]])


def test_one_reader_moves_a_sum_by_no_more_than_the_clip(small_data, encoder):
    log = read_split(small_data / "train")
    options = {"epsilon": float("inf"), "clip": 0.01, "sample_rate": 1 / log.readers}
    method, server = started(log, exact(encoder, method="dp-ftrl", **options))
    norms = []
    server.step = lambda gradient, scale: norms.append(np.linalg.norm(gradient))
    for number in range(5):
        assert method.server_step(server, number) == 1
    assert max(norms) == pytest.approx(0.01, rel=1e-3)
