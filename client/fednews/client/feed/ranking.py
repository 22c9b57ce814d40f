"""Choosing a feed from scored articles."""

import numpy as np
from numpy.typing import NDArray

from fednews.client.feed.catalogue import Catalogue

# Diversity chooses among this many of the best for each place in the feed.
SHORTLIST = 20


def choose(
    scores: NDArray[np.float32],
    rows: NDArray[np.int64],
    catalogue: Catalogue,
    count: int,
    diversity: float,
) -> list[int]:
    """Return the best rows by maximal marginal relevance (Carbonell and Goldstein, 1998).

    Ties keep the order of `rows`. The first of the feed is always the highest score.
    """
    best_first = np.argsort(-scores, kind="stable")
    if not diversity or len(rows) < 2:
        return [int(row) for row in rows[best_first[:count]]]

    shortlist = best_first[: count * SHORTLIST]
    rows = rows[shortlist]
    content = catalogue.vectors(rows, len(rows)).content()
    precise = scores.astype(np.float64)
    span = np.ptp(precise) or 1
    relevance = (1 - diversity) * precise[shortlist] / span
    similarity = np.zeros(len(rows))  # to the most similar article that is already in the feed
    feed = []
    for _ in range(min(count, len(rows))):
        pick = int((relevance - diversity * similarity).argmax())
        feed.append(int(rows[pick]))
        relevance[pick] = -np.inf
        similarity = np.fmax(similarity, np.einsum("ad,d->a", content, content[pick]))
    return feed
