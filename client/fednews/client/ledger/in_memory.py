"""The ledger of simulated readers: arrays in memory, charged a whole cohort at a time."""

import numpy as np
from numpy.typing import NDArray

from fednews.client.ledger.filter import Charge, Costs, Decision, PrivacyFilter, Readers
from fednews.client.ledger.upload_filter import Floats, UploadCharges, charge_uploads
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.uploads.mechanism import Integers, UploadMechanism


class ChargesInMemory:
    """A `ChargeStore` with a running total for each reader.

    A simulation that skips the protocol gives its rounds an empty id. Those are not remembered, so
    none of them is taken for a replay.
    """

    def __init__(self, readers: int, order: int) -> None:
        self.spent = np.zeros((readers, 2))
        self._order = order
        self._readers_by_round: dict[bytes, Readers] = {}

    def order(self) -> int:
        """Return the Rényi order of the totals."""
        return self._order

    def totals(self, readers: Readers) -> Costs:
        """Return what each of these readers has spent."""
        return self.spent[readers]

    def has_round(self, readers: Readers, round_id: bytes) -> NDArray[np.bool_]:
        """Return whether each reader has been charged for this round."""
        if round_id not in self._readers_by_round:
            return np.zeros(len(readers), bool)
        return np.isin(readers, self._readers_by_round[round_id])

    def add(self, readers: Readers, charge: Charge) -> None:
        """Add the charge to these readers' totals."""
        self.spent[readers] += (charge.renyi, charge.exposure)
        if charge.round_id:
            earlier = self._readers_by_round.get(charge.round_id, np.zeros(0, np.int64))
            self._readers_by_round[charge.round_id] = np.concatenate([earlier, readers])


class Ledger:
    """The privacy filter over many readers' charges, which last as long as this object."""

    def __init__(self, budget: Budget, readers: int) -> None:
        self.budget = budget
        self._charges = ChargesInMemory(readers, budget.order)
        self._filter = PrivacyFilter(budget, self._charges)

    @property
    def spent(self) -> Costs:
        """Every reader's totals. A simulation may save this array, and write it back in place."""
        return self._charges.spent

    def admit(self, readers: Readers, mechanism: Mechanism, round_id: bytes) -> Decision:
        """Charge the readers who may take part, and say why the others may not."""
        return self._filter.charge(readers, mechanism, round_id)

    def charge(self, readers: Readers, mechanism: Mechanism, round_id: bytes = b"") -> Readers:
        """Charge the readers who may take part, and return them. The rest send nothing."""
        return self.admit(readers, mechanism, round_id).accepted

    def charge_uploads(
        self, readers: Readers, mechanism: UploadMechanism, integers: Integers, in_task: Floats
    ) -> UploadCharges:
        """Charge one upload of each of these readers, who are all different.

        `in_task` has the sum of the norms of each one's earlier uploads to the same task.
        """
        spent = self.spent[readers, 0]
        charges = charge_uploads(self.budget, mechanism, integers, spent, in_task)
        self.spent[readers, 0] = spent + charges.renyi
        return charges
