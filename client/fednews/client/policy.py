"""What a device's owner allows. The server cannot loosen it."""

import math
from dataclasses import dataclass
from functools import cached_property

from fednews.shared.configuration.arguments import number, positive_number, whole_number
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.privacy.accounting import MIN_EPSILON, Budget, require_small_delta
from fednews.shared.privacy.mechanism import MAX_COHORT, Mechanism
from fednews.shared.protocol.pacing import COMPUTE_SECONDS
from fednews.shared.uploads.sealing import parse_key

DAY = 86_400


@dataclass(frozen=True)
class Policy:
    """The most that a device gives away, and on what terms. docs/sdk.md explains each field."""

    epsilon: float = 2.0
    delta: float = 1e-6
    min_cohort: int = 50
    tolerated_colluders: float = 0.1
    # The rest are for the SDK.
    renew_days: float | None = None  # the budget covers any stretch this long, and not a lifetime
    retention_days: float = 90.0
    compute_seconds: float = COMPUTE_SECONDS  # the time that computing an update always takes
    recall_epsilon: float | None = None  # of one query alone. If set, the catalogue is not synced
    helper: str | None = None  # its public key. If set, the device sends one-shot uploads only
    recall_share: float = 0.5  # with a helper and recall: the part of the budget kept for recall

    def __post_init__(self) -> None:
        self._convert_numbers()
        require_small_delta(self.delta)
        Budget(self.epsilon, self.delta)  # refuses an ε that is too small
        recall = self.recall_epsilon
        if recall is not None and not MIN_EPSILON <= recall <= self.epsilon:
            raise InputError(f"recall_epsilon must be from {MIN_EPSILON} to epsilon")
        if not 0 <= self.tolerated_colluders < 1:
            raise InputError("tolerated_colluders is a share, from 0 to under 1")
        if not 0 < self.recall_share < 1:
            raise InputError("recall_share is a share, above 0 and under 1")
        if self.helper is not None:
            object.__setattr__(self, "helper", parse_key("helper", self.helper).hex())

    def _convert_numbers(self) -> None:
        """Check each field's type, and make it a Python number: SQLite cannot hold numpy's."""
        checked: dict[str, float] = {
            "epsilon": number("epsilon", self.epsilon),
            "delta": number("delta", self.delta),
            "min_cohort": whole_number("min_cohort", self.min_cohort, least=2, most=MAX_COHORT),
            "tolerated_colluders": number("tolerated_colluders", self.tolerated_colluders),
            "recall_share": number("recall_share", self.recall_share),
            "retention_days": positive_number("retention_days", self.retention_days),
            "compute_seconds": positive_number("compute_seconds", self.compute_seconds, DAY),
        }
        if self.renew_days is not None:
            checked["renew_days"] = positive_number("renew_days", self.renew_days)
        if self.recall_epsilon is not None:
            checked["recall_epsilon"] = number("recall_epsilon", self.recall_epsilon)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @cached_property
    def budget(self) -> Budget:
        """The (ε, δ) that the ledger holds the reader to."""
        return Budget(self.epsilon, self.delta)

    @property
    def recall_reserve(self) -> float:
        """The share of the budget that uploads must leave, whatever recall has used of it."""
        return self.recall_share if self.helper and self.recall_epsilon else 0.0

    def check(self, mechanism: Mechanism) -> None:
        """Raise RefusalError if the cohort is too small, or allows for too few colluders.

        Whether the reader can afford the round is for the ledger to say.
        """
        if self.helper:
            raise RefusalError("the policy pins a helper, and so allows only one-shot uploads")
        if mechanism.cohort < self.min_cohort:
            raise RefusalError(
                f"the cohort has {mechanism.cohort} devices, and the minimum is {self.min_cohort}"
            )
        least = math.floor(self.tolerated_colluders * mechanism.cohort)
        if mechanism.colluders < least and not mechanism.local:
            raise RefusalError(f"the plan allows for {mechanism.colluders} colluders, not {least}")
