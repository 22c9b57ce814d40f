"""`fednews budget` for a real audience."""

import json

import numpy as np
import pytest

from fednews.server.training.gathering import Gathering
from fednews.shared.protocol.pacing import next_tick
from fednews.simulations.budget import budget
from fednews.simulations.config import Config
from fednews.simulations.replay.lobbies import Calls, cohorts_of

DAY = 86_400


def visits(readers, a_month, seconds, length):
    """Every visit of an audience, in order: whose it is, and when it begins and ends."""
    draws = np.random.default_rng(1)
    count = draws.poisson(readers * a_month * seconds / (30 * DAY))
    starts = np.sort(draws.uniform(0, seconds, count))
    return draws.integers(readers, size=count), starts, starts + draws.exponential(length, count)


@pytest.mark.parametrize("length", [20, 120, 900])
def test_uploads_are_those_of_devices_whose_timer_fires_in_a_visit(length):
    readers, starts, ends = visits(50_000, 3, 7.5 * DAY, length)
    phases = np.random.default_rng(2).random(50_000)[readers]
    uploaded = np.unique(readers[next_tick(starts, phases, 60) < ends])
    expected = budget(50_000, visits=3, visit_length=f"{length}s")["forecast"]["helper"]
    assert expected["training"]["devices"] == pytest.approx(len(uploaded), rel=0.03)


def test_cohorts_are_those_of_a_whole_round_played_visit_by_visit():
    facts = budget(9000, Config(rounds=1), horizon="2h", visits=720, visit_length="1m")
    calls = Calls(*visits(9000, 720, 7200, 60))
    formed = cohorts_of(calls, (0, 7200), Gathering(50, 10_000, 60), 9000)
    expected = facts["forecast"]["cohort"]["training"]
    assert expected["devices"] == pytest.approx(sum(len(each.readers) for each in formed), rel=0.15)
    assert expected["cohorts"] == pytest.approx(len(formed), rel=0.2)


def test_short_visits_are_far_noisier_than_full_cohorts_and_a_thin_audience_is_told(fednews):
    hopeful = budget(200_000, Config(max_participations=4))["noise_on_mean"]
    facts = json.loads(fednews("budget", "--readers", 200_000, "--visits", 8, "--json"))
    with_helper = facts["forecast"]["helper"]["training"]["noise_on_mean"]
    assert facts["noise_on_mean"] > 13 * hopeful > 13 * with_helper
    assert "too few are" in fednews("budget", "--readers", 20_000, "--visit-length", "2 minutes")
    assert "give --visits" in fednews("budget", "--readers", 20_000)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--visits", 0], "above 0"),
        (["--visits", "nan"], "above 0"),
        (["--visit-length", 2], "with its unit"),
        (["--visits", 100, "--visit-length", "1d"], "do not fit"),
    ],
)
def test_an_audience_that_cannot_be_is_refused(fednews, flags, cause):
    assert cause in fednews("budget", "--readers", 5000, *flags, status=2)
