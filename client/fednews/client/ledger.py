"""The device has the last word on what it spends."""

import numpy as np
from numpy.typing import NDArray

from fednews.shared.accounting import Budget
from fednews.shared.mechanism import Mechanism


class Ledger:
    """A Rényi filter for each reader that a host speaks for.

    It works out a round's cost from the mechanism that it is about to run, and takes no figure from
    the server. However the server picks its requests, what is accepted stays within the budget.
    """

    def __init__(self, budget: Budget, spent: NDArray[np.float64]) -> None:
        self.budget = budget
        self.spent = spent

    def charge(self, readers: NDArray[np.int64], mechanism: Mechanism) -> NDArray[np.int64]:
        """Charge the readers who can afford the round, and return them. The rest send nothing."""
        readers = np.unique(readers)
        cost = mechanism.renyi(self.budget.order)
        accepted = readers[self.spent[readers] + cost <= self.budget.renyi_limit]
        self.spent[accepted] += cost
        return accepted
