"""Articles to set against each click, for a log that does not say what else was shown."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.shared.protocol.trending import article_keys
from fednews.simulations.log import BLOCK_ROWS, Ragged

NEGATIVES = 20
CIRCULATION = np.timedelta64(48, "h")
_DRAWS = NEGATIVES + NEGATIVES // 2  # some are repeats, or the reader's own clicks


def with_negatives(
    clicks: pl.DataFrame, ids: pl.Series, published: NDArray[np.datetime64]
) -> Ragged:
    """Return each click's article, and then those drawn from what was published lately.

    `clicks` has `reader` and `article` as numbers, `reader id` and `time`. The draws follow from
    the reader and the click, so neither other readers nor the order of the rows changes them.
    """
    known = np.flatnonzero(~np.isnat(published))
    by_time = known[published[known].argsort(kind="stable")].astype(np.int32)
    times = published[by_time]
    pairs = clicks["reader"].cast(pl.Int64) * len(ids) + clicks["article"]
    all_clicked = pairs.unique().sort().to_numpy()
    values = []
    lengths = []
    for block in clicks.iter_slices(BLOCK_ROWS):
        now = block["time"].to_numpy()
        last = times.searchsorted(now, "right")
        # After a quiet spell, older articles are all that there is to show.
        first = np.minimum(times.searchsorted(now - CIRCULATION), (last - 2 * NEGATIVES).clip(0))
        names = block.select(pl.concat_str("reader id", ids.gather(block["article"]), "time"))
        draws = _evenly_spread(article_keys(names.to_series().to_list()))
        drawn = by_time[(first[:, None] + draws * (last - first)[:, None]).astype(np.int64)]

        keys = block["reader"].to_numpy().astype(np.int64)[:, None] * len(ids) + drawn
        nearest = all_clicked.searchsorted(keys).clip(max=len(all_clicked) - 1)
        is_own_click = all_clicked[nearest] == keys
        is_kept = _is_first_in_row(drawn) & ~is_own_click & (last > 0)[:, None]
        is_kept &= is_kept.cumsum(1) <= NEGATIVES
        candidates = np.column_stack([block["article"].to_numpy(), drawn])
        values.append(candidates[np.pad(is_kept, ((0, 0), (1, 0)), constant_values=True)])
        lengths.append(1 + is_kept.sum(1, dtype=np.int32))
    return Ragged(np.concatenate(values), np.concatenate(lengths))


def _evenly_spread(seeds: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Return a row of numbers from 0 to 1 for each seed, by steps of the golden ratio."""
    steps = np.arange(_DRAWS, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(((seeds[:, None] + steps) >> np.uint64(11)) / 2.0**53)


def _is_first_in_row(values: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Mark the first of equal values in each row."""
    order = values.argsort(axis=1, kind="stable")
    is_new = np.diff(np.take_along_axis(values, order, 1), prepend=-1) != 0
    is_first = np.empty(values.shape, bool)
    np.put_along_axis(is_first, order, is_new, 1)
    return is_first
