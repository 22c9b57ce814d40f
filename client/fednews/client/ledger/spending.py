"""The SDK's ledger: one reader's charges in their own store, for life or for a period."""

import math
import sqlite3
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.client.ledger.filter import Charge, Costs, Decision, PrivacyFilter, Readers
from fednews.client.policy import DAY, Policy
from fednews.shared.errors import RefusalError
from fednews.shared.privacy.mechanism import Mechanism

_THE_READER = np.zeros(1, np.int64)  # a store has one reader, with the number 0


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

    def order(self) -> int | None:
        """Return the Rényi order of the charges, or None before the first."""
        [order] = self.db.execute("SELECT min(renyi_order) FROM charges").fetchone()
        return int(order) if order else None

    def totals(self, readers: Readers) -> Costs:
        """Return what the reader has spent in the period."""
        query = "SELECT total(renyi), total(exposure) FROM charges WHERE time > ?"
        totals = self.db.execute(query, (self.since,)).fetchone()
        return np.array([totals])[readers]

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
        self.db.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)", row)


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
        """Raise RefusalError if the reader could not afford such a round. Nothing is charged."""
        _require_accepted(self._filter().decide(_THE_READER, mechanism, round_id=None))

    def charge(
        self, mechanism: Mechanism, round_id: bytes, is_recall: bool = False, trending: bool = False
    ) -> None:
        """Charge a round, a recall or a trending window, or raise RefusalError."""
        privacy_filter = self._filter(is_recall=is_recall, is_window=trending)
        _require_accepted(privacy_filter.charge(_THE_READER, mechanism, round_id))

    def windows_since(self, moment: float) -> int:
        """Count the trending windows that were charged after this time."""
        return self._count("trending", moment)

    def spending(self) -> Spending:
        """Sum up the charges, for the present period and for the reader's lifetime."""
        budget = self._filter().budget
        [(renyi, _)] = ChargesOnDevice(self._db, self._since).totals(_THE_READER).tolist()
        lifetime = ChargesOnDevice(self._db, since=-math.inf)
        [(lifetime_renyi, lifetime_exposure)] = lifetime.totals(_THE_READER).tolist()
        spent = budget.epsilon_after(renyi)
        is_training = "NOT trending AND cohort != 0"
        return Spending(
            epsilon=budget.epsilon,
            delta=budget.delta,
            spent=spent,
            left=max(0.0, budget.epsilon - spent),
            rounds=self._count(is_training, self._since),
            lifetime_epsilon=budget.epsilon_after(lifetime_renyi),
            lifetime_delta=budget.delta + max(0.0, lifetime_exposure - budget.exposure_limit),
            lifetime_rounds=self._count(is_training, -math.inf),
            recalls=self._count("cohort = 0", self._since),
            windows=self.windows_since(self._since),
        )

    def _filter(self, is_recall: bool = False, is_window: bool = False) -> PrivacyFilter:
        charges = ChargesOnDevice(self._db, self._since, is_recall, is_window)
        return PrivacyFilter(self._policy.budget, charges)

    def _count(self, condition: str, since: float) -> int:
        query = f"SELECT count(*) FROM charges WHERE time > ? AND {condition}"
        [count] = self._db.execute(query, (since,)).fetchone()
        return int(count)


def _require_accepted(decision: Decision) -> None:
    if not len(decision.accepted):
        [reason] = decision.refusals().values()
        raise RefusalError(reason)
