import math

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, SelfComposedDpEvent
from dp_accounting.pld import PLDAccountant
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from fednews.client.ledger.in_memory import Ledger
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import Budget, skellam_renyi
from scenes import make_plan


def pld_epsilon(noise_multiplier, count, delta):
    accountant = PLDAccountant(value_discretization_interval=1e-3 / min(10, noise_multiplier))
    accountant.compose(SelfComposedDpEvent(GaussianDpEvent(noise_multiplier), count))
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize("epsilon", [0.1, 0.5, 2, 8, 16, 26, 50, 100])
@pytest.mark.parametrize(("method", "cap"), [("private", 8), ("private", 1), ("local", 3)])
def test_epsilon_is_just_above_the_pld_accountants(epsilon, method, cap):
    plan = make_plan(epsilon=epsilon, method=method, max_participations=cap)
    oracle = pld_epsilon(plan.noise_multiplier, cap, 1e-6)
    assert 0.999 * epsilon < plan.epsilon <= epsilon
    assert oracle <= plan.epsilon
    assert epsilon > 50 or plan.epsilon <= 1.15 * oracle


@pytest.mark.parametrize("order", [2, 3, 8])
@pytest.mark.parametrize(("variance", "shift"), [(20, 1), (128, 3), (1000, 10)])
def test_the_skellam_bound_covers_the_exact_divergence(order, variance, shift):
    reach = int(20 * math.sqrt(variance))
    values = np.arange(-reach, reach)
    noise = stats.skellam(variance / 2, variance / 2)
    logs = order * noise.logpmf(values - shift) + (1 - order) * noise.logpmf(values)
    exact = special.logsumexp(logs) / (order - 1)
    assert exact <= skellam_renyi(order, variance, shift, length=1) <= 1.2 * exact


@given(
    readers=st.integers(400, 5000),
    rounds=st.integers(1, 8),
    cap=st.integers(1, 8),
    max_cohort=st.integers(100, 3000),
)
def test_the_schedule_keeps_every_reader_within_the_cap(readers, rounds, cap, max_cohort):
    cap = min(cap, rounds)
    plan = make_plan(readers, rounds=rounds, max_participations=cap, max_cohort=max_cohort)
    ledger, joined = Ledger(plan.budget, readers), np.zeros(readers, int)
    for number in range(rounds):
        cohorts = plan.cohorts(number)
        members = np.concatenate([cohort.members for cohort in cohorts])
        assert len(set(members)) == len(members)
        joined[members] += 1
        for cohort in cohorts:
            assert 50 <= len(cohort.members) == cohort.mechanism.cohort <= max_cohort
            assert cohort.mechanism.fits_in_words
            assert len(ledger.charge(cohort.members, cohort.mechanism)) == len(cohort.members)
    assert joined.max() == cap
    assert joined.sum() > readers * cap - rounds


def test_a_device_refuses_one_round_more_and_a_round_with_less_noise():
    plan = make_plan(100, rounds=3)
    [cohort] = plan.cohorts(0)
    ledger = Ledger(plan.budget, 100)
    assert [len(ledger.charge(cohort.members, cohort.mechanism)) for _ in range(4)] == [
        100,
        100,
        100,
        0,
    ]
    for epsilon in (2.5, math.inf):
        [greedy] = make_plan(100, rounds=1, epsilon=epsilon).cohorts(0)
        assert not len(Ledger(plan.budget, 100).charge(greedy.members, greedy.mechanism))


@pytest.mark.parametrize("epsilon", [0, -1, math.nan, 1e-9])
def test_an_epsilon_that_means_nothing_is_refused(epsilon):
    with pytest.raises(InputError, match="epsilon must be"):
        Budget(epsilon, 1e-6)
