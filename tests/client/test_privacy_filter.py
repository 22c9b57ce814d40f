"""One contract for the privacy filter, whichever store is behind it."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from dp_accounting.rdp import compute_epsilon
from hypothesis import example, given
from hypothesis import strategies as st

from fednews.client.ledger.in_memory import Ledger
from fednews.client.ledger.on_node import StoredLedger
from fednews.client.ledger.spending import DeviceLedger
from fednews.client.policy import Policy
from fednews.client.store import open_store
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.privacy.mechanism import Mechanism

READERS = 3
EVERYONE = [0, 1, 2]
POLICY = Policy(epsilon=2, delta=1e-6)
EXPOSURE_LIMIT = 1e-8  # a hundredth of δ
SENSITIVITY = 2**20  # so fine that Skellam noise costs what Gaussian noise does, to nine digits
REPLAY = "is a replay"
OVER_BUDGET = "over the privacy budget"
WEAK_MASKS = "masks could fail"


@dataclass(frozen=True)
class StatedMechanism(Mechanism):
    """A mechanism whose masks fail with a chance that the test chooses."""

    exposure_chance: float = 0.0


def mechanism_of(multiplier, exposure=0.0):
    return StatedMechanism(
        length=8,
        clip=1.0,
        sensitivity=SENSITIVITY,
        share_variance=2 * round((multiplier * SENSITIVITY) ** 2 / 2),
        cohort=2,
        min_survivors=1,
        colluders=0,
        local=False,
        exposure_chance=exposure,
    )


class InMemory:
    """Each of these three offers a round to readers, and reads back what its store holds."""

    def __init__(self, folder, policy=POLICY):
        self.ledger = Ledger(policy.budget, READERS)

    def refusals(self, readers, mechanism, round_id):
        return self.ledger.admit(np.array(readers, np.int64), mechanism, round_id).refusals()

    def spent(self):
        return self.ledger.spent.copy()


class OnNode(InMemory):
    def __init__(self, folder, policy=POLICY):
        self.ledger = StoredLedger(folder / "ledger.db", policy.budget, ["a", "b", "c"])


class OnDevices:
    def __init__(self, folder, policy=POLICY):
        self.policy = policy
        self.stores = [open_store(folder / f"{reader}.db") for reader in EVERYONE]

    def refusals(self, readers, mechanism, round_id):
        reasons = {}
        for reader in set(readers):
            # Caught inside the transaction, so that no rollback can hide a wrong charge.
            with self.stores[reader].writing() as db:
                try:
                    DeviceLedger(db, self.policy).charge(mechanism, round_id)
                except RefusalError as refusal:
                    reasons[reader] = str(refusal)
        return reasons

    def spent(self):
        rows = []
        for store in self.stores:
            with store.reading() as db:
                rows += db.execute("SELECT total(renyi), total(exposure) FROM charges")
        return np.array(rows)


every_store = pytest.mark.parametrize("kind", [InMemory, OnNode, OnDevices])


class Oracle:
    """One reader alone, by the Gaussian's Rényi cost and dp_accounting's conversion to ε."""

    def __init__(self):
        self.order = POLICY.budget.order
        self.round_ids = set()
        self.renyi = 0.0
        self.exposure = 0.0

    def offer(self, multiplier, exposure, round_id):
        """Take the round and return None, or return words that the refusal must have."""
        if round_id in self.round_ids:
            return REPLAY
        cost = self.order / (2 * multiplier**2) if multiplier else math.inf
        epsilon, _ = compute_epsilon(
            [self.order], [self.renyi + cost], POLICY.delta - EXPOSURE_LIMIT
        )
        if epsilon > POLICY.epsilon:
            return OVER_BUDGET
        if self.exposure + exposure > EXPOSURE_LIMIT:
            return WEAK_MASKS
        self.round_ids.add(round_id)
        self.renyi += cost
        self.exposure += exposure
        return None


# One round at a multiplier of about 2.4 uses the whole budget.
offers = st.tuples(
    st.lists(st.sampled_from(EVERYONE), max_size=4),
    st.just(0.0) | st.floats(2, 5) | st.floats(4, 9),
    st.sampled_from([0.0, 0.0, 3e-9, 6e-9, 2e-8]),
    st.sampled_from([bytes([number]) * 16 for number in range(8)]),
)


@every_store
@given(rounds=st.lists(offers, min_size=4, max_size=12))
@example(rounds=[([0], 9, 0, b"a"), ([0, 1], 9, 0, b"a"), (EVERYONE, 9, 0, b"a")])
@example(rounds=[([0], 2, 0, b"a"), ([0], 3, 0, b"a"), ([0, 1, 1], 3, 0, b"b")])
@example(rounds=[([0], 9, 6e-9, b"a"), ([0, 1], 9, 6e-9, b"b"), ([0], 9, 3e-9, b"b")])
def test_a_reader_is_charged_for_exactly_the_new_rounds_that_they_can_afford(
    tmp_path_factory, kind, rounds
):
    ledger = kind(tmp_path_factory.mktemp("ledger"))
    oracles = [Oracle() for _ in EVERYONE]  # they share nothing, so readers must be independent
    for readers, multiplier, exposure, round_id in rounds:
        before = ledger.spent()
        refusals = ledger.refusals(readers, mechanism_of(multiplier, exposure), round_id)
        after = ledger.spent()
        for reader, oracle in enumerate(oracles):
            is_asked = reader in readers
            expected = oracle.offer(multiplier, exposure, round_id) if is_asked else None
            if expected:
                assert expected in refusals.get(reader, "accepted")
            else:
                assert reader not in refusals
            if expected or not is_asked:
                assert after[reader].tolist() == before[reader].tolist()
            np.testing.assert_allclose(after[reader], [oracle.renyi, oracle.exposure], rtol=1e-9)


@every_store
def test_a_refusal_gives_the_same_figures_everywhere(tmp_path, kind):
    assert kind(tmp_path).refusals([1], mechanism_of(0), b"a") == {
        1: "the round is over the privacy budget: with noise multiplier 0 it would bring ε to inf, "
        "and the policy allows 2"
    }


@pytest.mark.parametrize("kind", [OnNode, OnDevices])
def test_charges_and_round_ids_outlive_a_restart(tmp_path, kind):
    assert not kind(tmp_path).refusals([0], mechanism_of(3), b"a")
    assert REPLAY in kind(tmp_path).refusals([0], mechanism_of(99), b"a")[0]
    assert list(kind(tmp_path).refusals(EVERYONE, mechanism_of(3), b"b")) == [0]


def test_a_readers_new_policy_counts_old_charges_and_keeps_their_order(tmp_path):
    looser = Policy(epsilon=4)
    assert looser.budget.order != POLICY.budget.order
    assert not OnDevices(tmp_path).refusals([0], mechanism_of(3), b"a")
    ledger = OnDevices(tmp_path, looser)
    assert not ledger.refusals([0, 1], mechanism_of(3), b"b")
    orders_charged = [2 * POLICY.budget.order, looser.budget.order, 0]
    assert ledger.spent()[:, 0] == pytest.approx(np.array(orders_charged) / (2 * 3**2))


def test_a_node_that_was_charged_under_another_budget_meanwhile_charges_nothing(tmp_path):
    looser = OnNode(tmp_path, Policy(epsilon=8))
    assert not OnNode(tmp_path).refusals([0], mechanism_of(3), b"a")
    with pytest.raises(InputError, match="cannot change"):
        looser.refusals([0], mechanism_of(3), b"b")


def test_a_simulation_needs_no_round_ids_and_can_restore_what_was_spent():
    readers = np.array(EVERYONE)
    first = Ledger(POLICY.budget, READERS)
    for _ in range(2):
        assert first.charge(readers[:2], mechanism_of(4)).tolist() == [0, 1]
    second = Ledger(POLICY.budget, READERS)
    second.spent[:] = first.spent
    assert second.charge(readers, mechanism_of(4)).tolist() == [2]
