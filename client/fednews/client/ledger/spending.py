"""The SDK's ledger: one reader's charges in their own store, for life or for a period."""

import math
import sqlite3
import time
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fednews.client.ledger.filter import Charge, Costs, Decision, PrivacyFilter, Readers
from fednews.client.policy import DAY, Policy
from fednews.shared.errors import DismissalError, RefusalError
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import Mechanism

_THE_READER = np.zeros(1, np.int64)  # a store has one reader, with the number 0
_IS_RECALL = "cohort = 0"


@dataclass(frozen=True)
class Spending:
    """A reader's privacy budget, and how much of it is used.

    If the budget renews, all but the `lifetime_` figures are of the present period.
    """

    epsilon: float
    delta: float
    spent: float
    left: float
    rounds: int
    lifetime_epsilon: float
    lifetime_delta: float
    lifetime_rounds: int
    recalls: int
    windows: int  # of trending
    uploads: int  # one-shot, with or without clicks in them


def period_start(policy: Policy) -> float:
    """Return the time after which charges count against the budget now."""
    return time.time() - policy.renew_days * DAY if policy.renew_days else -math.inf


@dataclass(frozen=True)
class ChargesOnDevice:
    """A `ChargeStore` with a dated row for each round of one reader, within one transaction."""

    db: sqlite3.Connection
    # Charges after this time count. That includes any dated in the future, so a clock that is set
    # back renews nothing.
    since: float
    # What new charges are recorded as, if not as rounds of training.
    is_recall: bool = False
    is_window: bool = False
    set_aside: float = 0.0  # the Rényi cost that uploads may have, whatever they really had

    def order(self) -> int | None:
        """Return the Rényi order of the charges, or None before the first."""
        [order] = self.db.execute(
            "SELECT min(renyi_order) FROM"
            " (SELECT renyi_order FROM charges UNION ALL SELECT renyi_order FROM upload_days)"
        ).fetchone()
        return int(order) if order else None

    def totals(self, readers: Readers) -> Costs:
        """Return what the server may know the reader to have spent in the period."""
        query = "SELECT total(renyi), total(exposure) FROM charges WHERE time > ?"
        renyi, exposure = self.db.execute(query, (self.since,)).fetchone()
        return np.array([(renyi + self.set_aside, exposure)])[readers]

    def has_round(self, readers: Readers, round_id: bytes) -> NDArray[np.bool_]:
        """Return whether the reader has been charged for this round, in any period."""
        row = self.db.execute("SELECT 1 FROM charges WHERE round_id = ?", (round_id,)).fetchone()
        return np.full(len(readers), row is not None)

    def add(self, readers: Readers, charge: Charge) -> None:
        """Write a row, if the reader is among `readers`."""
        if not len(readers):
            return
        cohort = 0 if self.is_recall else charge.cohort  # the format's mark of a recall
        cost = (charge.order, charge.renyi, charge.exposure)
        row = (charge.round_id, time.time(), *cost, cohort, self.is_window)
        self.db.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, 0)", row)


class DeviceLedger:
    """The privacy filter over one reader's charges, within one transaction on their store.

    The reader owns the policy, and may change it: all that was spent counts against the new budget.
    For an upload, `since` is the `period_start` that its vector was computed under.
    """

    def __init__(self, db: sqlite3.Connection, policy: Policy, since: float | None = None) -> None:
        self._db = db
        self._policy = policy
        self._since = period_start(policy) if since is None else since

    def check(self, mechanism: Mechanism) -> None:
        """Raise RefusalError if the reader could not afford such a round. Nothing is charged.

        It is only a DismissalError if the budget renews, and the round will fit in time.
        """
        decision = self._filter().decide(_THE_READER, mechanism, round_id=None)
        charge = decision.charge
        will_fit = decision.budget.allows(np.array([charge.renyi, charge.exposure]))
        if self._policy.renew_days and will_fit and not len(decision.accepted):
            raise DismissalError("this device is waiting for its budget to renew")
        _require_accepted(decision)

    def last_cohort(self, is_window: bool, now: float) -> float:
        """Return when the device last joined a window, or a round. A later time is a wrong one."""
        query = (
            f"SELECT max(time) FROM charges WHERE trending = ? AND NOT ({_IS_RECALL}) AND time <= ?"
        )
        [last] = self._db.execute(query, (is_window, now)).fetchone()
        return -math.inf if last is None else float(last)

    def charge(
        self, mechanism: Mechanism, round_id: bytes, is_recall: bool = False, trending: bool = False
    ) -> bool:
        """Charge a cohort's round or window, or a recall, or raise RefusalError.

        The server sees a refusal, so what uploads have cost plays no part in it. Return False if
        they leave too little, as they may after a change of policy. The vector must then be zeros.
        """
        privacy_filter = self._filter(is_recall=is_recall, is_window=trending)
        _require_accepted(privacy_filter.charge(_THE_READER, mechanism, round_id))
        is_paid_for = self.spent() <= privacy_filter.budget.renyi_limit
        update = "UPDATE charges SET blank = ? WHERE round_id = ?"
        self._db.execute(update, (not is_paid_for, round_id))
        return is_paid_for

    @property
    def budget(self) -> Budget:
        """The policy's budget, at the Rényi order that charges are kept at."""
        return self._filter().budget

    def spent(self, since: float | None = None) -> float:
        """Return the whole Rényi cost in the period, or since another time. It is private."""
        since = self._since if since is None else since
        return self._total("renyi * NOT blank", since) + self._of_uploads("renyi", since)

    def closed_to_uploads(self) -> float:
        """Return the Rényi cost that an upload cannot use: what is spent, and recall's reserve."""
        if not self._policy.recall_reserve or math.isinf(self._policy.epsilon):
            return self.spent()
        reserve = self._policy.recall_reserve * self.budget.renyi_limit
        return self.spent() + max(
            0.0, reserve - self._total(f"renyi * ({_IS_RECALL})", self._since)
        )

    def spending(self) -> Spending:
        """Sum up the charges, for the present period and for the reader's lifetime."""
        budget = self.budget
        spent = budget.epsilon_after(self.spent())
        lifetime_exposure = self._total("exposure", -math.inf)
        windows = self._total("trending", self._since) + self._of_uploads("windows", self._since)
        return Spending(
            epsilon=budget.epsilon,
            delta=budget.delta,
            spent=spent,
            left=max(0.0, budget.epsilon - spent),
            rounds=self._rounds(self._since),
            lifetime_epsilon=budget.epsilon_after(self.spent(-math.inf)),
            lifetime_delta=budget.delta + max(0.0, lifetime_exposure - budget.exposure_limit),
            lifetime_rounds=self._rounds(-math.inf),
            recalls=int(self._total(_IS_RECALL, self._since)),
            windows=int(windows),
            uploads=int(self._of_uploads("uploads", self._since)),
        )

    def _filter(self, is_recall: bool = False, is_window: bool = False) -> PrivacyFilter:
        charges = ChargesOnDevice(self._db, self._since, is_recall, is_window)
        if is_recall and self._policy.recall_reserve and math.isfinite(self._policy.epsilon):
            set_aside = (1 - self._policy.recall_reserve) * self.budget.renyi_limit
            charges = replace(charges, set_aside=set_aside)
        return PrivacyFilter(self._policy.budget, charges)

    def _rounds(self, since: float) -> int:
        in_cohorts = self._total(f"NOT trending AND NOT ({_IS_RECALL})", since)
        return int(in_cohorts + self._of_uploads("rounds", since))

    def _total(self, expression: str, since: float) -> float:
        query = f"SELECT total({expression}) FROM charges WHERE time > ?"
        return float(self._db.execute(query, (since,)).fetchone()[0])

    def _of_uploads(self, column: str, since: float) -> float:
        """A day's total counts until the whole day has left the period."""
        query = f"SELECT total({column}) FROM upload_days WHERE (day + 1) * {DAY} > ?"
        return float(self._db.execute(query, (since,)).fetchone()[0])


def _require_accepted(decision: Decision) -> None:
    if not len(decision.accepted):
        [reason] = decision.refusals().values()
        raise RefusalError(reason)
