"""Who masks with whom: seats on a ring, each joined to the nearest on both sides.

The server draws the seats at random, so colluders and dropouts fall on them at random. The bounds
are those of Bell et al. (2020), for drawing without replacement.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

MAX_NEIGHBOURS = 1024
# The chance that a round with the most dropouts allowed cannot be unmasked. It costs no privacy.
STALL_CHANCE = 1e-6


@dataclass(frozen=True)
class MaskingGraph:
    """The ring of a cohort's seats, and how many neighbours each masks with."""

    cohort: int
    neighbours: int  # even, or everyone else
    threshold: int  # shares that rebuild a secret

    def __post_init__(self) -> None:
        complete = self.neighbours == self.cohort - 1
        if not 1 <= self.threshold <= self.neighbours <= min(self.cohort - 1, MAX_NEIGHBOURS):
            raise ValueError("the threshold or the number of neighbours is out of range")
        if self.neighbours % 2 and not complete:
            raise ValueError("the number of neighbours must be even")

    def around(self, seat: int) -> list[int]:
        """Return a seat's neighbours. The one at place i holds its shares at the point i + 1."""
        left = self.neighbours // 2
        steps = [*range(-left, 0), *range(1, self.neighbours - left + 1)]
        return [(seat + step) % self.cohort for step in steps]


@cache
def exposure_chance(graph: MaskingGraph, min_survivors: int, colluders: int) -> float:
    """Bound the chance that the server sees more than the sum over all honest survivors.

    That takes a device with `threshold` colluding neighbours, or a gap in the ring: half a
    neighbourhood of seats in a row, all colluders or dropouts.
    """
    size = graph.cohort
    colluding_neighbours = _draws(size - 1, colluders, graph.neighbours)
    surrounded = colluding_neighbours[graph.threshold :].sum()
    gap = 0.0
    if graph.neighbours < size - 1:
        lost = size - min_survivors + colluders  # dropouts and colluders
        gap = _draws(size, lost, graph.neighbours // 2)[-1]
    return min(1.0, size * float(surrounded + gap))


def sparsest_graph(
    cohort: int, min_survivors: int, colluders: int, chance: float
) -> MaskingGraph | None:
    """Return the graph with the fewest neighbours whose exposure is within `chance`, if any."""
    everyone_else = cohort - 1
    even_counts = range(2, min(everyone_else, MAX_NEIGHBOURS + 1), 2)
    for neighbours in [*even_counts, everyone_else]:
        if neighbours > MAX_NEIGHBOURS:
            break
        # At place i, the chance that at most i of a device's neighbours survive.
        too_few = _draws(everyone_else, min_survivors - 1, neighbours).cumsum()
        # The highest threshold at which the round is unlikely to stall.
        threshold = int(np.count_nonzero(cohort * too_few <= STALL_CHANCE))
        if threshold:
            graph = MaskingGraph(cohort, neighbours, threshold)
            if exposure_chance(graph, min_survivors, colluders) <= chance:
                return graph
    return None


def _draws(population: int, marked: int, count: int) -> NDArray[np.float64]:
    """Return the hypergeometric chances of drawing 0, 1, ..., `count` marked ones."""
    ways = _log_choose(population, count)
    logs = [
        _log_choose(marked, hits) + _log_choose(population - marked, count - hits) - ways
        for hits in range(count + 1)
    ]
    return np.exp(logs)


def _log_choose(n: int, k: int) -> float:
    if k > n:
        return -math.inf
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
