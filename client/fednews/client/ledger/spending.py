"""The SDK's ledger: a privacy filter over one reader's charges, for life or for a period."""

import math
import sqlite3
import time
from dataclasses import dataclass, replace

import numpy as np

from fednews.client.policy import DAY, Policy
from fednews.shared.errors import RefusalError
from fednews.shared.privacy.mechanism import Mechanism


@dataclass(frozen=True)
class Spending:
    """If the budget renews, all but the `lifetime_` figures are of the present period."""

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


class Account:
    """Works inside one transaction. No code deletes or lowers a charge.

    For an upload, `since` is the `period_start` that its vector was computed under.
    """

    def __init__(self, db: sqlite3.Connection, policy: Policy, since: float | None = None) -> None:
        self._db = db
        # Costs add up at one order only, so the first charge's stays when the policy changes.
        [order] = db.execute("SELECT min(renyi_order) FROM charges").fetchone()
        self._budget = replace(policy.budget, fixed_order=order) if order else policy.budget
        self._since = period_start(policy) if since is None else since

    def check(self, mechanism: Mechanism) -> tuple[float, float]:
        """Return the round's cost, worked out here, or refuse it."""
        budget, cost = self._budget, mechanism.cost(self._budget.order)
        after = np.add(self._totals(self._since)[:2], cost)
        if budget.allows(after):
            return cost
        if after[0] <= budget.renyi_limit:
            raise RefusalError(
                f"the round's masks could fail more often than δ = {budget.delta:g} allows"
            )
        raise RefusalError(
            f"the round is over the privacy budget: with noise multiplier "
            f"{mechanism.noise_multiplier:.3g} it would bring ε to "
            f"{budget.epsilon_after(after[0]):.3g}, and the policy allows {budget.epsilon:g}"
        )

    def charge(
        self, mechanism: Mechanism, round_id: bytes, is_recall: bool = False, trending: bool = False
    ) -> None:
        if self._db.execute("SELECT 1 FROM charges WHERE round_id = ?", (round_id,)).fetchone():
            raise RefusalError("the invitation is a replay of an earlier one")
        cohort = 0 if is_recall else mechanism.cohort
        row = (round_id, time.time(), self._budget.order, *self.check(mechanism), cohort, trending)
        self._db.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def windows_since(self, moment: float) -> int:
        query = "SELECT total(trending) FROM charges WHERE time > ?"
        return int(self._db.execute(query, (moment,)).fetchone()[0])

    def spending(self) -> Spending:
        budget = self._budget
        renyi, _, rounds, recalls = self._totals(self._since)
        all_renyi, all_exposure, all_rounds, _ = self._totals(-math.inf)
        spent = budget.epsilon_after(renyi)
        return Spending(
            epsilon=budget.epsilon,
            delta=budget.delta,
            spent=spent,
            left=max(0.0, budget.epsilon - spent),
            rounds=rounds,
            lifetime_epsilon=budget.epsilon_after(all_renyi),
            lifetime_delta=budget.delta + max(0.0, all_exposure - budget.exposure_limit),
            lifetime_rounds=all_rounds,
            recalls=recalls,
            windows=self.windows_since(self._since),
        )

    def _totals(self, since: float) -> tuple[float, float, int, int]:
        # A charge that is dated in the future counts, so a clock that is set back renews nothing.
        renyi, exposure, charges, recalls = self._db.execute(
            "SELECT total(renyi), total(exposure), total(NOT trending), total(cohort = 0)"
            " FROM charges WHERE time > ?",
            (since,),
        ).fetchone()
        return renyi, exposure, int(charges - recalls), int(recalls)
