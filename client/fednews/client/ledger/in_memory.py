"""The device has the last word on what it spends."""

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import Mechanism


class Ledger:
    """A privacy filter for each reader that a host speaks for, in memory.

    It works out a round's cost from the mechanism that it is about to run, and takes no figure from
    the server. However the server picks its requests, what is accepted stays within the budget.
    """

    def __init__(self, budget: Budget, readers: int) -> None:
        self.budget = budget
        self.spent = np.zeros((readers, 2))  # Rényi cost, and the chance that masks fail

    def charge(
        self, readers: NDArray[np.int64], mechanism: Mechanism, round_id: bytes = b""
    ) -> NDArray[np.int64]:
        """Charge the readers who can afford the round, and return them. The rest send nothing."""
        readers = np.unique(readers)
        after = self.spent[readers] + mechanism.cost(self.budget.order)
        affordable = self.budget.allows(after)
        self.spent[readers[affordable]] = after[affordable]
        return readers[affordable]
