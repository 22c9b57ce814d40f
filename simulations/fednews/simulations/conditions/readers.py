"""What sets a log's readers apart: how much they read, and what."""

import numpy as np
from numpy.typing import NDArray

from fednews.simulations.log import Log

NO_TASTE = -1
# The rarest favourite categories are minority tastes, for up to this share of the readers.
MINORITY_SHARE = 0.2


def activity(log: Log) -> NDArray[np.int64]:
    """Return each reader's clicks: those of their first history, and those in the log."""
    earlier = np.zeros(log.readers, np.int64)
    first = _edge_impressions(log, latest=False)
    earlier[log.reader[first]] = log.history.lengths[first]
    clicks = np.bincount(log.reader, log.candidates.count(log.labels), log.readers)
    return earlier + clicks.astype(np.int64)


def favourite_categories(log: Log) -> NDArray[np.int64]:
    """Return the commonest category of each reader's latest history, as a number, or NO_TASTE."""
    names, of_article = np.unique(log.articles.categories, return_inverse=True)
    latest = _edge_impressions(log, latest=True)
    places, owners = log.history.places(latest)
    categories = of_article[log.history.values[places]]
    is_named = names[categories] != ""
    readers = log.reader[latest][owners].astype(np.int64)
    pairs, counts = np.unique((readers * len(names) + categories)[is_named], return_counts=True)
    readers, categories = np.divmod(pairs, len(names))
    commonest_first = np.lexsort((-counts, readers))
    having, firsts = np.unique(readers[commonest_first], return_index=True)
    favourites = np.full(log.readers, NO_TASTE)
    favourites[having] = categories[commonest_first[firsts]]
    return favourites


def reader_groups(log: Log) -> dict[str, NDArray[np.bool_]]:
    """Return which readers are in each group that fairness is measured for. None is empty.

    Light and heavy readers are about a third each, by the length of their latest history. No group
    depends on the labels that are scored.
    """
    lengths = np.zeros(log.readers, np.int64)
    latest = _edge_impressions(log, latest=True)
    lengths[log.reader[latest]] = log.history.lengths[latest]
    short, long = np.quantile(lengths, [1 / 3, 2 / 3])

    favourites = favourite_categories(log)
    has_taste = favourites != NO_TASTE
    categories, fans = np.unique(favourites[has_taste], return_counts=True)
    rarest_first = fans.argsort(kind="stable")
    is_rare = fans[rarest_first].cumsum() <= MINORITY_SHARE * has_taste.sum()
    is_minority = np.isin(favourites, categories[rarest_first][is_rare])
    groups = {
        "light readers": lengths <= short,
        "heavy readers": lengths > long,
        "majority tastes": has_taste & ~is_minority,
        "minority tastes": is_minority,
    }
    return {name: members for name, members in groups.items() if members.any()}


def _edge_impressions(log: Log, latest: bool) -> NDArray[np.int64]:
    """Return the first or the latest impression of each reader who has any."""
    order = np.argsort(-log.seconds if latest else log.seconds, kind="stable")
    _, firsts = np.unique(log.reader[order], return_index=True)
    return order[firsts]
