"""Accuracy for groups of readers, and how evenly feeds spread exposure, with 95% margins.

Readers are the unit of chance in every margin, because one reader's impressions are alike.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fednews.simulations.conditions.readers import reader_groups
from fednews.simulations.log import Log
from fednews.simulations.scoring.metrics import Floats, scorable

Z_95 = 1.96
JACKKNIFE_PARTS = 100


def by_readers(metrics: dict[str, Floats], log: Log) -> dict[str, dict[str, float]]:
    """Return each group's mean of `metrics`, which are per impression, and its AUC's margin."""
    readers = log.reader[scorable(log.candidates, log.labels)]
    groups = {}
    for name, members in reader_groups(log).items():
        chosen = members[readers]
        if not chosen.any():
            continue
        means = {metric: float(each[chosen].mean()) for metric, each in metrics.items()}
        # The standard error of a ratio of sums over readers.
        residuals = np.bincount(readers[chosen], metrics["auc"][chosen] - means["auc"])
        margin = Z_95 * float(np.linalg.norm(residuals) / chosen.sum())
        groups[name] = {"impressions": int(chosen.sum()), **means, "auc_margin": margin}
    return groups


def exposure(is_top: NDArray[np.bool_], log: Log) -> dict[str, tuple[float, float]]:
    """Return the Gini coefficient of places in feeds over articles and over categories.

    Each comes with its margin. `is_top` marks the candidates that reach a feed, and only what was
    a candidate counts.
    """
    _, of_article = np.unique(log.articles.categories, return_inverse=True)
    parts = min(JACKKNIFE_PARTS, log.readers)
    part = np.repeat(log.reader.astype(np.int64) % parts, log.candidates.count(is_top))
    offered = np.flatnonzero(np.bincount(log.candidates.values))
    in_feeds = offered.searchsorted(log.candidates.values[is_top])
    kinds = {"article_gini": offered, "category_gini": of_article[offered]}
    spread = {}
    for name, kind in kinds.items():
        distinct, items = np.unique(kind, return_inverse=True)
        cells = part * len(distinct) + items[in_feeds]
        counts = np.bincount(cells, minlength=parts * len(distinct)).reshape(parts, -1)
        total = counts.sum(0)
        without_each = [gini(total - own) for own in counts]
        spread[name] = gini(total), Z_95 * math.sqrt((parts - 1) * np.var(without_each))
    return spread


def gini(counts: NDArray[np.int64]) -> float:
    """Return 0 if all counts are equal, and nearly 1 if one item has them all."""
    size = len(counts)
    weights = 2 * np.arange(size) - (size - 1)
    return float(weights @ np.sort(counts) / max(1, size * counts.sum()))
