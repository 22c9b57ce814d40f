"""The one list that serves all readers, and `hit10`: the share of clicks that it foresaw."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fednews.shared.protocol.trending import Floats, Integers
from fednews.simulations.log import Log, Ragged
from fednews.simulations.scoring.feed_metrics import Scores

LIST_LENGTH = 10
MAX_AGE = 48 * 3600
Scorer = Callable[[Log], Scores]  # the frozen model's score of every candidate of a log


class FrontPages:
    """The model's scores for a reader with no history, at each of the moments `starts`.

    They are of the articles that are out by then, back to those that are `oldest` seconds old.
    """

    def __init__(self, log: Log, scorer: Scorer, starts: list[int], oldest: float) -> None:
        self._published = log.published
        by_time = log.published.argsort(kind="stable").astype(np.int32)
        times = log.published[by_time]
        # Strictly before: a stand-in time is the start of the hour in which the article came.
        stops = times.searchsorted(starts)
        firsts = times.searchsorted(np.array(starts) - max(oldest, MAX_AGE))
        lists = [by_time[first:stop][::-1] for first, stop in zip(firsts, stops, strict=True)]
        self._lists = dict(zip(starts, lists, strict=True))  # newest first
        self._scores = dict(zip(starts, _scores(log, scorer, starts, lists), strict=True))

    def scores(self, start: int, articles: Integers) -> Floats:
        """Return the scores of these articles at that moment. One that is not listed has 0."""
        by_article = np.zeros(len(self._published))
        by_article[self._lists[start]] = self._scores[start]
        return by_article[articles]

    def top(self, start: int, boost: Floats) -> Integers:
        """Return the best of the last 48 hours' articles, with trends. Ties go to the newer."""
        articles = self._lists[start]
        scores = self._scores[start] + boost[articles]
        is_fresh = self._published[articles] >= start - MAX_AGE
        best_first = np.argsort(-scores[is_fresh], kind="stable")
        return articles[is_fresh][best_first[:LIST_LENGTH]].astype(np.int64)


def _scores(
    log: Log, scorer: Scorer, starts: list[int], lists: list[NDArray[np.int32]]
) -> list[Scores]:
    """Score each list as one impression of a reader with no history."""
    lengths = np.array([len(each) for each in lists], np.int32)
    if not lengths.any():
        return [np.zeros(0, np.float32)] * len(lists)
    nothing = np.zeros(len(lists), np.int32)
    newcomer = replace(
        log,
        reader_ids=[""],
        impression_ids=np.arange(len(lists)),
        reader=nothing,
        time=np.array(starts).astype("datetime64[s]"),
        history=Ragged(nothing[:0], nothing),
        candidates=Ragged(np.concatenate(lists), lengths),
        clicked=None,
        publication_times=log.published,
    )
    return np.split(scorer(newcomer), newcomer.candidates.starts[1:])
