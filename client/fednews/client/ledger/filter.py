"""The privacy filter: the one rule by which a device accepts a round or refuses it.

Guarantee: however the server picks its requests, the rounds that a reader accepts stay within the
budget together (Feldman and Zrnic, 2021). The filter

1. works out a round's cost from the mechanism that is about to run, never from a server's figure;
2. refuses a reader who has been charged for this round id before;
3. adds up costs at one Rényi order: that of the stored charges, even under another budget;
4. accepts a reader only if the budget allows the new total, and charges nobody else.

A `ChargeStore` only keeps charges, and decides nothing.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import Mechanism

Readers = NDArray[np.int64]  # numbered from 0, within one store
Costs = NDArray[np.float64]  # [readers, 2]: the Rényi cost, and the chance that masks fail


class Charge(NamedTuple):
    """What one round costs each reader who takes part in it."""

    round_id: bytes
    cohort: int  # its size
    order: int
    renyi: float  # at that order
    exposure: float  # the chance that the masks fail


class ChargeStore(Protocol):
    """A record of what readers have been charged. It never lowers a charge."""

    def order(self) -> int | None:
        """Return the Rényi order that charges are kept at, or None if it is still open."""

    def totals(self, readers: Readers) -> Costs:
        """Return the sum of each reader's charges that count against the budget."""

    def has_round(self, readers: Readers, round_id: bytes) -> NDArray[np.bool_]:
        """Return whether each reader has ever been charged for this round."""

    def add(self, readers: Readers, charge: Charge) -> None:
        """Record the charge for each of these readers."""


@dataclass(frozen=True)
class Decision:
    """Which readers may take part in a round, and why the others may not."""

    budget: Budget
    mechanism: Mechanism
    charge: Charge
    readers: Readers  # all who were asked, ascending. The arrays below are in the same order
    is_replay: NDArray[np.bool_]
    totals_after: Costs  # if the round were charged
    accepted: Readers

    def refusals(self) -> dict[int, str]:
        """Return the reason for each reader who was refused. It never depends on clicks."""
        refused = np.flatnonzero(~np.isin(self.readers, self.accepted)).tolist()
        return {int(self.readers[row]): self._reason(row) for row in refused}

    def _reason(self, row: int) -> str:
        if self.is_replay[row]:
            return "the invitation is a replay of an earlier one"
        budget = self.budget
        renyi, _ = self.totals_after[row]
        if renyi <= budget.renyi_limit:
            return f"the round's masks could fail more often than δ = {budget.delta:g} allows"
        return (
            f"the round is over the privacy budget: with noise multiplier "
            f"{self.mechanism.noise_multiplier:.3g} it would bring ε to "
            f"{budget.epsilon_after(renyi):.3g}, and the policy allows {budget.epsilon:g}"
        )


class PrivacyFilter:
    """Holds the readers of one store to a budget.

    If others can write to the store, make the filter and use it within one transaction.
    """

    def __init__(self, budget: Budget, store: ChargeStore) -> None:
        stored_order = store.order()
        if stored_order is not None:
            budget = replace(budget, fixed_order=stored_order)
        self.budget = budget
        self._store = store

    def decide(self, readers: Readers, mechanism: Mechanism, round_id: bytes | None) -> Decision:
        """Work out who may take part, and charge nothing. A mere offer has no `round_id` yet."""
        readers = np.unique(readers)
        order = self.budget.order
        renyi, exposure = mechanism.cost(order)
        if round_id is None:
            is_replay = np.zeros(len(readers), bool)
        else:
            is_replay = self._store.has_round(readers, round_id)
        totals_after = self._store.totals(readers) + np.array([renyi, exposure])
        is_affordable = self.budget.allows(totals_after)
        return Decision(
            budget=self.budget,
            mechanism=mechanism,
            charge=Charge(round_id or b"", mechanism.cohort, order, renyi, exposure),
            readers=readers,
            is_replay=is_replay,
            totals_after=totals_after,
            accepted=readers[is_affordable & ~is_replay],
        )

    def charge(self, readers: Readers, mechanism: Mechanism, round_id: bytes) -> Decision:
        """Charge the readers who may take part. The rest must send nothing."""
        decision = self.decide(readers, mechanism, round_id)
        self._store.add(decision.accepted, decision.charge)
        return decision
