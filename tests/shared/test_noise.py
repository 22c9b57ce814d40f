import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from fednews.server.service.settings import ServiceSettings
from fednews.shared.privacy.noise import MIN_VARIANCE, skellam, skellam_tail
from fednews.shared.privacy.randomness import Randomness
from scenes import make_plan


def seeded(*use):
    return Randomness.for_simulation(0, *use)


@pytest.mark.parametrize("variance", [MIN_VARIANCE, 1000, 50_000])
def test_draws_follow_scipys_skellam(variance):
    draws = skellam(variance, 2_000_000, seeded(variance))
    edges = np.unique(np.round(np.linspace(-4.2, 4.2, 120) * math.sqrt(variance)))
    chances = np.diff([0, *stats.skellam.cdf(edges, variance / 2, variance / 2), 1])
    counts = np.bincount(edges.searchsorted(draws), minlength=len(chances))
    assert stats.chisquare(counts, chances * len(draws)).pvalue > 1e-3


def test_huge_variances_keep_their_shape_and_their_low_bits():
    variance = 2 * 10**16
    draws = skellam(variance, 500_000, seeded())
    assert stats.kstest(draws / math.sqrt(variance), "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(draws % 256)).pvalue > 1e-3


def test_the_tail_bound_holds():
    assert 2 * stats.skellam.sf(skellam_tail(1000, 1e-9), 500, 500) <= 1e-9


def test_only_the_same_seed_and_use_repeat():
    assert seeded(1, 2).bytes(16) == seeded(1, 2).bytes(16)
    streams = [seeded(1, 2), seeded(2, 1), Randomness.for_simulation(1, 1, 2), Randomness()]
    streams += [Randomness.for_simulation(None, 1, 2) for _ in range(2)]
    assert len({stream.bytes(16) for stream in streams}) == len(streams)


@given(arrays(np.float32, 64, elements=st.floats(width=32)))
def test_no_vector_moves_an_upload_by_more_than_the_sensitivity(vector):
    [mechanism] = make_plan(length=64).mechanisms.values()
    moved = mechanism.privatise(vector, seeded()) - mechanism.privatise(np.zeros(64), seeded())
    assert np.linalg.norm(moved) <= mechanism.sensitivity
    if not np.isfinite(vector).all():
        assert not moved.any()
    elif np.linalg.norm(vector.astype(float)) > mechanism.clip:
        assert np.linalg.norm(moved) > 0.99 * mechanism.sensitivity


@pytest.mark.parametrize(("method", "honest"), [("private", 70), ("local", 1)])
def test_the_fewest_honest_survivors_carry_the_full_noise(method, honest):
    plan = make_plan(100, length=20_000, method=method)
    [mechanism] = plan.mechanisms.values()
    total = sum(mechanism.privatise(np.zeros(20_000), seeded(device)) for device in range(honest))
    assert total.std() / mechanism.sensitivity == pytest.approx(plan.noise_multiplier, rel=0.015)


@pytest.mark.parametrize(("kind", "ratio"), [("training", 3.7), ("trending", 15.8)])
def test_the_docs_say_how_much_poison_a_sum_may_hold(kind, ratio):
    settings = ServiceSettings()
    plan = settings.plan(50, 226) if kind == "training" else settings.trending_plan()
    mechanism = plan.calibrate(50)
    sums = [mechanism.privatise_sum(np.zeros(mechanism.length), 50, seeded(i)) for i in range(100)]

    def share_admitted(cohorts):
        poison = np.zeros(mechanism.length, np.int64)
        poison[0] = cohorts * 50 * mechanism.sensitivity
        return np.mean([mechanism.could_sum_to(total + poison, 50) for total in sums])

    assert share_admitted(ratio) > 0.75
    assert share_admitted(1.25 * ratio) < 0.05
    privacy = Path(__file__).parents[2] / "docs" / "privacy.md"
    assert f"{ratio} times" in privacy.read_text("utf-8")
