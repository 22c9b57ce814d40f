"""The diversity, novelty and coverage of feeds, and accuracy for groups of impressions."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fednews.simulations.log import Log
from fednews.simulations.scoring.fairness import by_readers, exposure
from fednews.simulations.scoring.metrics import per_impression, ranks, scorable

DEPTH = 10  # a feed is this many of an impression's best candidates
# The longest history in each band.
HISTORY_BANDS = {"0": 0, "1-5": 5, "6-20": 20, "21-50": 50, "over 50": np.inf}
Scores = NDArray[np.float32]


def distinct_ranks(scores: Scores, log: Log) -> NDArray[np.int32]:
    """Return each candidate's place in its impression, from 1, with no ties.

    A hash of the id breaks ties, so that file order does not.
    """
    hashes = np.array([zlib.crc32(article.encode()) for article in log.articles.ids], np.uint32)
    return ranks(scores, log.candidates, hashes[log.candidates.values])


def describe_feeds(scores: Scores, log: Log, content: Scores) -> dict[str, float]:
    """Return the diversity, novelty, coverage and evenness of each ranking's first DEPTH articles.

    `content` has a unit vector for each article.
    """
    shown = log.candidates
    places = distinct_ranks(scores, log)
    is_top = places <= DEPTH
    feeds = np.full((len(log), DEPTH), -1, np.int32)  # a short feed is padded with -1
    owners = np.repeat(np.arange(len(log), dtype=np.int32), shown.lengths.clip(max=DEPTH))
    feeds[owners, places[is_top] - 1] = shown.values[is_top]
    sizes = np.count_nonzero(feeds >= 0, axis=1)
    offered = np.unique(shown.values)
    return {
        "diversity": _diversity(feeds, sizes, content),
        "novelty": _novelty(feeds, sizes, log, offered),
        "coverage": len(np.unique(shown.values[is_top])) / len(offered),
        **{name: value for name, (value, _) in exposure(is_top, log).items()},
    }


def _diversity(feeds: NDArray[np.int32], sizes: NDArray[np.int64], content: Scores) -> float:
    """Return the mean cosine distance between two articles of one feed."""
    content = np.pad(content, ((0, 1), (0, 0)))  # padding reads this last row of zeros
    # The products of all pairs add up to the square of the sum, less the squares.
    blocks = np.array_split(feeds, len(feeds) // 1000 + 1)
    similarity = np.concatenate([np.square(content[block].sum(1)).sum(1) for block in blocks])
    similarity -= np.square(content).sum(1)[feeds].sum(1)
    pairs = sizes * (sizes - 1)
    has_pairs = pairs > 0
    return float(np.mean(1 - similarity[has_pairs] / pairs[has_pairs]))


def _novelty(
    feeds: NDArray[np.int32], sizes: NDArray[np.int64], log: Log, offered: NDArray[np.int32]
) -> float:
    """Return the mean self-information, in bits, of a click on one of a feed's articles."""
    clicks = 1 + np.bincount(log.candidates.values[log.labels], minlength=len(log.articles))
    bits = np.append(np.log2(clicks[offered].sum() / clicks), 0)  # padding reads the 0
    return float(np.mean(bits[feeds].sum(1) / sizes))


def break_down(scores: Scores, log: Log, training: Log | None) -> dict[str, Any]:
    """Return the metrics by length of history, by group of readers, and for known and new articles.

    An impression is about known articles if one that it clicked was shown in training.
    """
    metrics = per_impression(scores, log.candidates, log.labels)
    kept = scorable(log.candidates, log.labels)

    def means(groups: dict[str, NDArray[np.bool_]]) -> dict[str, Any]:
        by_group = {}
        for name, members in groups.items():
            chosen = members[kept]
            if chosen.any():
                mean = {metric: float(each[chosen].mean()) for metric, each in metrics.items()}
                by_group[name] = {"impressions": int(chosen.sum()), **mean}
        return by_group

    band = np.searchsorted(list(HISTORY_BANDS.values()), log.history.lengths)
    by_articles = None
    if training:
        seen = {training.articles.ids[place] for place in np.unique(training.candidates.values)}
        is_seen = np.array([article in seen for article in log.articles.ids])
        known = log.candidates.count(is_seen[log.candidates.values] & log.labels) > 0
        by_articles = means({"known": known, "new": ~known})
    by_history = means({name: band == i for i, name in enumerate(HISTORY_BANDS)})
    spread = exposure(distinct_ranks(scores, log) <= DEPTH, log)
    return {
        "by_history": by_history,
        "by_articles": by_articles,
        "by_readers": by_readers(metrics, log),
        "margins": {name: margin for name, (_, margin) in spread.items()},
    }
