"""What a device's owner allows. The server cannot loosen it."""

import math
from dataclasses import dataclass
from functools import cached_property

from fednews.shared.accounting import MIN_EPSILON, Budget
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.mechanism import MAX_COHORT, Mechanism

DAY = 86_400


@dataclass(frozen=True)
class Policy:
    epsilon: float = 2.0
    delta: float = 1e-6
    min_cohort: int = 50
    tolerated_colluders: float = 0.1
    # The rest are for the SDK.
    renew_days: float | None = None  # the budget covers any stretch this long, and not a lifetime
    retention_days: float = 90.0
    compute_seconds: float = 1.0  # the time that an update is given, and always takes
    recall_epsilon: float | None = None  # of one query alone. If set, the catalogue is not synced

    def __post_init__(self) -> None:
        Budget(self.epsilon, self.delta)
        if (
            self.recall_epsilon is not None
            and not MIN_EPSILON <= self.recall_epsilon <= self.epsilon
        ):
            raise InputError(f"recall_epsilon must be from {MIN_EPSILON} to epsilon")
        if not (isinstance(self.min_cohort, int) and 2 <= self.min_cohort <= MAX_COHORT):
            raise InputError(f"min_cohort must be a whole number from 2 to {MAX_COHORT:,}")
        if not 0 <= self.tolerated_colluders < 1:
            raise InputError("tolerated_colluders is a share, from 0 to under 1")
        for name in ("renew_days", "retention_days", "compute_seconds"):
            value = getattr(self, name)
            if not ((value is None and name == "renew_days") or 0 < (value or 0) < math.inf):
                raise InputError(f"{name} must be a number above 0, not {value}")

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.epsilon, self.delta)

    def check(self, mechanism: Mechanism) -> None:
        if mechanism.cohort < self.min_cohort:
            raise RefusalError(
                f"the cohort has {mechanism.cohort} devices, and the minimum is {self.min_cohort}"
            )
        least = math.floor(self.tolerated_colluders * mechanism.cohort)
        if mechanism.colluders < least and not mechanism.local:
            raise RefusalError(f"the plan allows for {mechanism.colluders} colluders, not {least}")
