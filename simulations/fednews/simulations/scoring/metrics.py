"""MIND's ranking metrics, for all impressions at once.

Tied candidates share the mean of the places that they span, so file order never matters.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import InputError
from fednews.simulations.log import Ragged

Floats = NDArray[np.float64]
NAMES = ("auc", "mrr", "ndcg5", "ndcg10", "map", "f1")
F1_DEPTH = 5  # so many of an impression's best candidates count as predicted clicks


@dataclass(frozen=True)
class Metrics:
    """A ranking's accuracy: means over the impressions that can be scored, as fractions."""

    auc: float
    mrr: float
    ndcg5: float
    ndcg10: float
    map: float
    f1: float
    impressions: int
    left_out: int  # impressions with no click, or only clicks


def scorable(candidates: Ragged, clicked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which impressions have both a click and a candidate that was not clicked."""
    clicks = candidates.count(clicked)
    return (clicks > 0) & (clicks < candidates.lengths)


def measure(scores: NDArray[np.float32], candidates: Ragged, clicked: NDArray[np.bool_]) -> Metrics:
    """Return the mean of each metric. `scores` and `clicked` lie beside `candidates.values`."""
    each = per_impression(scores, candidates, clicked)
    count = len(each["auc"])
    means = {name: float(values.mean()) for name, values in each.items()}
    return Metrics(**means, impressions=count, left_out=len(candidates.lengths) - count)


def per_impression(
    scores: NDArray[np.float32], candidates: Ragged, clicked: NDArray[np.bool_]
) -> dict[str, Floats]:
    """Return each metric for each impression that can be scored."""
    blocks = [_of_block(scores[span], rows, clicked[span]) for _, span, rows in candidates.blocks()]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _of_block(
    scores: NDArray[np.float32], candidates: Ragged, clicked: NDArray[np.bool_]
) -> dict[str, Floats]:
    kept = scorable(candidates, clicked)
    keys = _ranking_keys(scores, candidates)
    ordered = np.sort(keys)
    click_keys = keys[clicked]
    impression = (click_keys >> np.uint64(32)).astype(np.int64)
    # Each click spans the places first, ..., last - 1 of its impression, counted from 0.
    starts = candidates.starts[impression]
    first = np.searchsorted(ordered, click_keys, "left") - starts
    last = np.searchsorted(ordered, click_keys, "right") - starts
    places = np.arange(1.0, candidates.lengths.max() + 1)

    def total(worth: Floats) -> Floats:
        """Add up, for each impression, the worth of its clicks' places."""
        running = np.concatenate([[0], worth.cumsum()])
        shared = (running[last] - running[first]) / (last - first)
        return np.bincount(impression, shared, len(kept))[kept].astype(np.float64)

    clicks = candidates.count(clicked)[kept].astype(np.int64)
    skips = candidates.lengths[kept] - clicks
    result = {
        "auc": 1 - (total(places) - clicks * (clicks + 1) / 2) / (clicks * skips),
        "mrr": total(1 / places) / clicks,
    }
    # As in scikit-learn, tied clicks take the precision at the end of their tie.
    clicks_of_earlier_impressions = impression.searchsorted(impression)
    clicks_so_far = np.searchsorted(np.sort(click_keys), click_keys, "right")
    precision = (clicks_so_far - clicks_of_earlier_impressions) / last
    result["map"] = np.bincount(impression, precision, len(kept))[kept] / clicks
    predicted = candidates.lengths[kept].clip(max=F1_DEPTH)
    result["f1"] = 2 * total(np.where(places <= F1_DEPTH, 1.0, 0.0)) / (predicted + clicks)
    for depth in (5, 10):
        gains = np.where(places <= depth, 1 / np.log2(places + 1), 0)
        result[f"ndcg{depth}"] = total(gains) / gains.cumsum()[clicks - 1]
    return result


def ranks(
    scores: NDArray[np.float32], candidates: Ragged, tie_break: NDArray[np.uint32]
) -> NDArray[np.int32]:
    """Return each candidate's place in its impression, from 1. The lower `tie_break` wins a tie."""
    places = np.empty(len(scores), np.int32)
    for _, span, rows in candidates.blocks():
        places[span] = _ranks_in_block(scores[span], rows, tie_break[span])
    return places


def _ranks_in_block(
    scores: NDArray[np.float32], candidates: Ragged, tie_break: NDArray[np.uint32]
) -> NDArray[np.int64]:
    keys = _ranking_keys(scores, candidates)
    order = keys.argsort()
    # Few are tied, and sorting all by two keys would take several times as long.
    equal = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
    among = order[tied]
    order[tied] = among[np.lexsort((among, tie_break[among], keys[among]))]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order)) - np.repeat(candidates.starts, candidates.lengths) + 1
    return places


def _ranking_keys(scores: NDArray[np.float32], candidates: Ragged) -> NDArray[np.uint64]:
    """Return integers that sort by impression and then by falling score, so one sort ranks all."""
    if not np.isfinite(scores).all():
        raise InputError("some scores are not finite: training diverged; lower the learning rate")
    bits = (scores.astype(np.float32) + np.float32(0)).view(np.uint32)  # adding 0 makes -0 into 0
    falling = np.where(bits >> 31, bits, ~bits & np.uint32(0x7FFFFFFF))
    impression = np.repeat(np.arange(len(candidates.lengths), dtype=np.uint64), candidates.lengths)
    keys: NDArray[np.uint64] = (impression << np.uint64(32)) | falling
    return keys
