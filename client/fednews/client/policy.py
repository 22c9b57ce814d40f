"""What a device's owner allows. The server cannot loosen it."""

import math
from dataclasses import dataclass
from functools import cached_property

from fednews.shared.accounting import Budget
from fednews.shared.errors import RefusalError
from fednews.shared.mechanism import Mechanism


@dataclass(frozen=True)
class Policy:
    epsilon: float = 2.0
    delta: float = 1e-6
    min_cohort: int = 50
    tolerated_colluders: float = 0.1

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
