"""From scores to a feed."""

import numpy as np
from numpy.typing import NDArray

from fednews.client.feed.catalogue import Catalogue
from fednews.shared.catalogue import dequantise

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
    best = np.argsort(-scores, kind="stable")[: count * (SHORTLIST if diversity else 1)]
    scores = scores.astype(np.float64)
    rows, span = rows[best], np.ptp(scores) if len(scores) else 0
    if not diversity or len(rows) < 2:
        return [int(row) for row in rows]
    content = dequantise(*catalogue.vectors(rows, len(rows))[:2])
    merit = (1 - diversity) * scores[best] / (span or 1)
    likeness = np.zeros(len(rows))
    feed = []
    for _ in range(min(count, len(rows))):
        pick = int((merit - diversity * likeness).argmax())
        feed.append(int(rows[pick]))
        merit[pick] = -np.inf
        likeness = np.fmax(likeness, np.einsum("ad,d->a", content, content[pick]))
    return feed
