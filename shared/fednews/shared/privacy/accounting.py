"""From noise to ε, by Rényi differential privacy at one order.

Neighbours: one reader's data replaced by no data. Nothing is claimed for sampling, because the
server picks the cohorts. The order depends on (ε, δ) alone, so it is fixed before the first charge,
and a device may add up costs that the server chose adaptively (Feldman and Zrnic, 2021).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import InputError

MIN_EPSILON = 0.01
# δ is about the chance that a reader is exposed outright, so a large one promises nothing.
MAX_DELTA = 1e-3
# The share of δ that is set aside for the chance that secure aggregation hides too little.
EXPOSURE_SHARE = 0.01
# The Skellam bound is proven for whole orders only.
_ORDERS = [int(order) for order in np.unique(np.geomspace(2, 100_000, 1000).round())]


def require_small_delta(delta: float) -> None:
    """Refuse a δ for a new promise. What was stored with a larger one can still be opened."""
    if not 0 < delta <= MAX_DELTA:
        raise InputError(
            f"delta must be above 0 and at most {MAX_DELTA:g}, not {delta:g}: it is the chance "
            "that the guarantee fails for a reader. The default is 1e-6"
        )


def skellam_renyi(order: int, variance: float, sensitivity: float, length: int) -> float:
    """Bound the Rényi divergence of an integer sum with Skellam noise of `variance` on each value.

    One reader moves the `length` values by at most `sensitivity` in L2 norm. From Agarwal, Kairouz
    and Liu (2021): the Gaussian's cost, plus a term for being discrete.
    """
    if variance <= 0:
        return math.inf
    return float(skellam_renyi_of_each(order, variance, np.asarray(float(sensitivity)), length))


def skellam_renyi_of_each(
    order: int, variance: float, sensitivities: NDArray[np.float64], length: int
) -> NDArray[np.float64]:
    """Return `skellam_renyi` for each of many sensitivities, under a variance above zero."""
    variance = float(variance)
    squared = sensitivities**2
    l1 = np.minimum(squared, math.sqrt(length) * sensitivities)
    gaussian = order * squared / (2 * variance)
    # The paper has two bounds on the cost of being discrete, and the smaller one holds.
    at_high_variance = ((2 * order - 1) * squared + 6 * l1) / (4 * variance**2)
    at_low_variance = 1.5 * l1 / variance
    return np.asarray(gaussian + np.minimum(at_high_variance, at_low_variance))


@dataclass(frozen=True)
class Budget:
    """The (ε, δ) that covers everything one reader contributes. An infinite ε promises nothing."""

    epsilon: float
    delta: float
    fixed_order: int | None = None  # of charges that were made under another budget

    def __post_init__(self) -> None:
        if not self.epsilon >= MIN_EPSILON:
            raise InputError(f"epsilon must be at least {MIN_EPSILON}, not {self.epsilon}")
        if not 0 < self.delta < 1:
            require_small_delta(self.delta)

    @cached_property
    def order(self) -> int:
        """The Rényi order at which costs are added up.

        Unless it is fixed, it is the one at which this budget needs the least noise.
        """
        if self.fixed_order:
            return self.fixed_order
        return max(_ORDERS, key=lambda order: (self.epsilon - self._conversion(order)) / order)

    @property
    def renyi_limit(self) -> float:
        """What a reader's Rényi costs at `order` may add up to."""
        return self.epsilon - self._conversion(self.order)

    @property
    def exposure_limit(self) -> float:
        """What the chances that a reader's masks fail may add up to."""
        return EXPOSURE_SHARE * self.delta

    def allows(self, spent: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether each total is within the budget.

        `spent` is [..., 2]: the Rényi cost, and the chance that masks fail.
        """
        limits = (self.renyi_limit, self.exposure_limit)
        return np.asarray((spent <= limits).all(-1))

    def epsilon_after(self, renyi: float) -> float:
        """Return the ε, at this δ, of costs that add up to `renyi`."""
        return max(0.0, renyi + self._conversion(self.order)) if renyi else 0.0

    def least_epsilon(self, renyi_at: Callable[[int], float]) -> float:
        """Return the ε of a part of the budget, from its Rényi cost at each order.

        A part that was fixed beforehand may take the order that suits it best. A ledger may not.
        """
        orders = [self.order, *(order for order in _ORDERS if order > self.order)]
        return max(0.0, min(renyi_at(order) + self._conversion(order) for order in orders))

    def _conversion(self, order: int) -> float:
        """Return what is added to a Rényi cost to give ε (Canonne, Kamath and Steinke, 2020)."""
        delta = self.delta - self.exposure_limit
        return math.log1p(-1 / order) - math.log(delta * order) / (order - 1)
