"""What the top of each ranking is like, beside its accuracy, and for whom it is accurate."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fednews.simulations.log import Log
from fednews.simulations.scoring.metrics import per_impression, ranks, scorable

DEPTH = 10
HISTORY_BANDS = {"0": 0, "1-5": 5, "6-20": 20, "21-50": 50, "over 50": np.inf}
Scores = NDArray[np.float32]


def distinct_ranks(scores: Scores, log: Log) -> NDArray[np.int32]:
    """A hash of the id breaks ties, so that file order does not."""
    hashes = np.array([zlib.crc32(article.encode()) for article in log.articles.ids], np.uint32)
    return ranks(scores, log.candidates, hashes[log.candidates.values])


def describe_feeds(scores: Scores, log: Log, content: Scores) -> dict[str, float]:
    """Return the diversity, novelty and coverage of the first DEPTH. `content` has unit rows."""
    shown, places = log.candidates, distinct_ranks(scores, log)
    is_top = places <= DEPTH
    feeds = np.full((len(log), DEPTH), -1, np.int32)
    owners = np.repeat(np.arange(len(log), dtype=np.int32), shown.lengths.clip(max=DEPTH))
    feeds[owners, places[is_top] - 1] = shown.values[is_top]
    sizes = (feeds >= 0).sum(1)

    # The products of all pairs add up to the square of the sum, less the squares.
    content = np.pad(content, ((0, 1), (0, 0)))
    blocks = np.array_split(feeds, len(feeds) // 1000 + 1)
    likeness = np.concatenate([np.square(content[block].sum(1)).sum(1) for block in blocks])
    likeness -= np.square(content).sum(1)[feeds].sum(1)
    paired = sizes > 1
    clicks = 1 + np.bincount(shown.values[log.labels], minlength=len(log.articles))
    offered = np.unique(shown.values)
    surprise = np.append(np.log2(clicks[offered].sum() / clicks), 0)
    return {
        "diversity": float(np.mean(1 - likeness[paired] / (sizes * (sizes - 1))[paired])),
        "novelty": float(np.mean(surprise[feeds].sum(1) / sizes)),
        "coverage": len(np.unique(shown.values[is_top])) / len(offered),
    }


def break_down(scores: Scores, log: Log, training: Log | None) -> dict[str, Any]:
    """An impression is about known articles if one that it clicked was shown in training."""
    each, kept = (
        per_impression(scores, log.candidates, log.labels),
        scorable(log.candidates, log.labels),
    )

    def means(groups: dict[str, NDArray[np.bool_]]) -> dict[str, Any]:
        return {
            name: {"impressions": int(chosen.sum())}
            | {m: float(v[chosen].mean()) for m, v in each.items()}
            for name, members in groups.items()
            if (chosen := members[kept]).any()
        }

    band = np.searchsorted(list(HISTORY_BANDS.values()), log.history.lengths)
    by_articles = None
    if training:
        seen = {training.articles.ids[place] for place in np.unique(training.candidates.values)}
        is_seen = np.array([article in seen for article in log.articles.ids])
        known = log.candidates.count(is_seen[log.candidates.values] & log.labels) > 0
        by_articles = means({"known": known, "new": ~known})
    by_history = means({name: band == i for i, name in enumerate(HISTORY_BANDS)})
    return {"by_history": by_history, "by_articles": by_articles}
