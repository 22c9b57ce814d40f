"""Private recall (Qi et al., 2021): interests as weights over a public basis, and their search.

Guarantee: a query always has the same number of vectors, and is clipped and noised as one. So it
costs what one upload of `local` does, whatever the history is, and also if there is none.
"""

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.privacy.plan import Plan

BASIS, VECTORS, QUOTA = 30, 4, 100
MAX_RECALLED = 1024
SHARPNESS = 8
Floats = NDArray[np.float32]


def query_mechanism(budget: Budget, length: int) -> Mechanism:
    """Return the noise with which one query would use up this budget."""
    alone = Plan(budget, 2, 1, 1, length, 1.0, 0.0, 0.0, 2, 2, local=True)
    return alone.mechanisms[2]


def describe(history: Floats, basis: Floats, vectors: int) -> Floats:
    """Group clicks by their nearest basis vector, and weigh the basis for the largest groups."""
    weights = np.zeros((vectors, len(basis)), np.float32)
    affinity = history[history.any(1)] @ basis.T
    nearest = affinity.argmax(1)
    groups, sizes = np.unique(nearest, return_counts=True)
    if len(groups):  # with fewer groups than vectors, they repeat
        for row, group in enumerate(np.resize(groups[np.argsort(-sizes, kind="stable")], vectors)):
            mean = affinity[nearest == group].mean(0)
            attention = np.exp(SHARPNESS * (mean - mean.max()))
            weights[row] = attention / (np.linalg.norm(attention) * vectors**0.5)
    return weights


def search(affinity: Floats, query: NDArray[np.integer], quota: int) -> NDArray[np.int64]:
    """Return `quota` other articles for each vector. `affinity` is [articles, basis]."""
    # Most weights are near zero, so their spread shows the noise. Only what stands out is kept.
    noise = 1.48 * np.median(np.abs(query.astype(np.float64)))
    taken = np.zeros(0, np.int64)
    for weights in query.astype(np.float64):
        kept = (weights - min(2 * noise, weights.max() - 1)).clip(min=0)
        scores = affinity @ (kept / kept.sum()).astype(np.float32)
        scores[taken] = -np.inf
        if count := min(quota, len(scores) - len(taken)):
            taken = np.append(taken, np.argpartition(-scores, count - 1)[:count])
    return taken
