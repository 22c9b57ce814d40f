import json
import math

import numpy as np
import pytest
from scipy.stats import binomtest

from fednews.client.ledger.in_memory import Ledger
from fednews.shared.errors import InputError
from fednews.shared.privacy import mechanism, noise, randomness
from fednews.simulations.audit import audit, lower_bound
from fednews.simulations.config import Config
from fednews.simulations.exposure import attack_clicks
from scenes import exact

SMALL = {"min_cohort": 10, "rounds": 4}


def test_the_bound_is_below_the_claim_and_has_teeth():
    result = audit(Config(seed=0, **SMALL))
    assert 0.8 <= result["epsilon_lower_bound"] < result["epsilon"] == 2
    assert result["devices_with_hidden_noise"] == 7
    assert not result["violated"]


def test_a_reader_in_every_window_stays_within_the_total():
    result = audit(Config(seed=0, min_cohort=4, rounds=2, horizon="20d"), trials=50_000)
    assert result["participations"] == 2 + 20
    assert 0.7 < result["epsilon_lower_bound"] < 2


def quarter_noise(monkeypatch):
    def weak(variance, *rest):
        return noise.skellam(variance // 32 * 2, *rest)

    monkeypatch.setattr(mechanism, "skellam", weak)


def no_clipping(monkeypatch):
    monkeypatch.setattr(mechanism, "clip_factors", lambda norms, clip: np.ones_like(norms))


def rekey(monkeypatch, key):
    def stream(cls, seed, *use):
        return cls(repr(key(*use[1:])).encode().ljust(32))

    monkeypatch.setattr(randomness.Randomness, "for_simulation", classmethod(stream))


def one_seed(monkeypatch):
    monkeypatch.setattr(randomness.os, "urandom", bytes)


def a_seed_for_each_device(monkeypatch):
    rekey(monkeypatch, lambda number, present, device: (present, device))


def a_seed_for_each_round(monkeypatch):
    rekey(monkeypatch, lambda number, present, device: (present, number))


@pytest.mark.parametrize(
    "damage", [quarter_noise, no_clipping, one_seed, a_seed_for_each_device, a_seed_for_each_round]
)
def test_a_broken_mechanism_is_flagged(monkeypatch, damage):
    damage(monkeypatch)
    result = audit(Config(**SMALL), trials=10_000)
    assert result["violated"]
    assert result["epsilon_lower_bound"] > 2.5


def test_it_is_the_ledger_that_ends_a_trial(monkeypatch):
    config = Config(**SMALL)
    honest = audit(config, trials=100)["participations"]
    assert honest == 4 + config.trending.turns
    monkeypatch.setattr(Ledger, "charge", lambda self, readers, *_: readers)
    assert audit(config, trials=100)["participations"] > honest


@pytest.mark.parametrize(("true", "false"), [(300, 100), (1000, 0), (0, 0), (5, 900)])
def test_the_bound_follows_scipys_exact_intervals(true, false):
    least, most = (binomtest(count, 1000).proportion_ci(0.95) for count in (true, false))
    expected = math.log(max(1, (least.low - 1e-3) / most.high))
    assert lower_bound(np.array(true), np.array(false), 1000, 1e-3) == pytest.approx(expected)


def test_unions_give_clicks_away_and_noisy_sums_do_not(data, encoder):
    one, many, noised, bare = attack_clicks(data, exact(encoder, seed=0, group_size=20))
    assert many["told_apart"] > max(0.9, one["told_apart"])
    assert many["named"] > 0.15 > 0.03 > noised["named"]
    assert noised["told_apart"] == pytest.approx(0.5, abs=0.02)
    assert bare["told_apart"] > noised["told_apart"] + 0.01


def test_the_command_prints_both_figures_and_fails_on_a_broken_claim(fednews, monkeypatch):
    flags = ["audit", "--trials", 2000, "--min-cohort", 4, "--no-clicks", "--method", "local"]
    result = json.loads(fednews(*flags, "--epsilon", 1, "--json"))
    assert result["epsilon_lower_bound"] < result["epsilon"] == 1
    assert "finite epsilon" in fednews("audit", "--epsilon", "inf", status=2)
    no_clipping(monkeypatch)
    fednews(*flags, status=1)
    with pytest.raises(InputError, match="hours"):
        audit(Config(min_cohort=10_000), trials=5_000_000)
