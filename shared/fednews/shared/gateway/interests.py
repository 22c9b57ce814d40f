"""Private recall (Qi et al., 2021): interests as weights over a public basis, and their search.

Guarantee: a query always has the same number of vectors, and is clipped and noised as one. So it
costs what one upload of `local` does, whatever the history is, and also if there is none.
"""

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.mechanism import Mechanism
from fednews.shared.privacy.plan import Plan

BASIS = 30  # vectors in the public basis
VECTORS = 4  # interests in one query
QUOTA = 100  # articles that are recalled for each interest
MAX_RECALLED = 1024
SHARPNESS = 8  # of the softmax that weighs the basis
_MEDIAN_TO_DEVIATION = 1.48  # for Gaussian noise: its standard deviation over its median size
Floats = NDArray[np.float32]


def query_mechanism(budget: Budget, length: int) -> Mechanism:
    """Return the noise with which one query would use up this budget."""
    # The noise is local, so the cohort plays no part. Two is the smallest that a plan can have.
    cohort = 2
    one_query = Plan(
        budget=budget,
        readers=cohort,
        rounds=1,
        max_participations=1,
        length=length,
        clip=1.0,
        tolerated_dropouts=0.0,
        tolerated_colluders=0.0,
        min_cohort=cohort,
        max_cohort=cohort,
        local=True,
    )
    return one_query.mechanisms[cohort]


def describe(history: Floats, basis: Floats, vectors: int) -> Floats:
    """Return a reader's interests as weights over the basis: [vectors, basis].

    Clicks are grouped by their nearest basis vector, and each of the largest groups gives a row.
    `history` is [clicks, dim], with zeros for padding, and `basis` is [basis, dim].
    """
    weights = np.zeros((vectors, len(basis)), np.float32)
    affinity = history[history.any(1)] @ basis.T
    nearest = affinity.argmax(1)
    groups, sizes = np.unique(nearest, return_counts=True)
    if not len(groups):
        return weights
    largest_first = groups[np.argsort(-sizes, kind="stable")]
    chosen = np.resize(largest_first, vectors)  # with fewer groups than vectors, they repeat
    for row, group in enumerate(chosen):
        mean = affinity[nearest == group].mean(0)
        attention = np.exp(SHARPNESS * (mean - mean.max()))
        weights[row] = attention / (np.linalg.norm(attention) * vectors**0.5)
    return weights


def search(affinity: Floats, query: NDArray[np.integer], quota: int) -> NDArray[np.int64]:
    """Return the numbers of the articles that suit a query, `quota` new ones for each vector.

    `affinity` is [articles, basis], and `query` is [vectors, basis].
    """
    # Most weights are near zero, so their spread shows the noise. Only what stands out is kept.
    noise = _MEDIAN_TO_DEVIATION * np.median(np.abs(query.astype(np.float64)))
    taken = np.zeros(0, np.int64)
    for weights in query.astype(np.float64):
        cutoff = min(2 * noise, weights.max() - 1)  # the largest weight always stays
        kept = (weights - cutoff).clip(min=0)
        scores = affinity @ (kept / kept.sum()).astype(np.float32)
        scores[taken] = -np.inf
        count = min(quota, len(scores) - len(taken))
        if count:
            best = np.argpartition(-scores, count - 1)[:count]
            taken = np.append(taken, best)
    return taken
