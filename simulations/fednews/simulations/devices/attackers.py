"""Devices that lie as hard as each way to aggregate lets them.

They act together, and know the honest devices' sum before they send anything.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol import trending
from fednews.shared.protocol.rounds import NoisySum, Query
from fednews.shared.protocol.trending import Floats, Integers, Reports, Window
from fednews.shared.uploads import trend_codes
from fednews.shared.uploads.task import Task
from fednews.simulations.log import Log

# From a query and the honest sum of its answers, to the direction in which a lie does most harm.
Aim = Callable[[Query, Floats], Floats]
PROMOTED = 10  # articles, which is enough to fill a feed


class Attackers:
    """A share of the roster, picked by a public draw."""

    def __init__(self, share: float, readers: int, aim: Aim) -> None:
        self.count = math.ceil(share * readers)
        self._aim = aim
        self._is_attacker = np.random.default_rng(1).permutation(readers) < self.count

    def among(self, members: Integers) -> NDArray[np.bool_]:
        """Return whether each of these readers is one of them."""
        return np.asarray(self._is_attacker[members])

    def poisoned(self, query: Query, cohort: Cohort, answer: NoisySum | None) -> NoisySum | None:
        """Return a cohort's sum after the attack.

        Masks hide what one device sends. So one attacker is enough to replace the whole sum, by the
        longest that the server does not discard.
        """
        if answer is None or not self.among(cohort.members).any():
            return answer
        direction = self._aim(query, answer.total.astype(np.float64))
        # Rounding moves each value by at most a half.
        norm = cohort.mechanism.largest_norm(answer.devices) - math.sqrt(query.length)
        total = direction * norm / max(float(np.linalg.norm(direction)), 1e-30)
        return NoisySum(np.rint(total).astype(np.int64), answer.devices)

    def worst_integers(self, query: Query, task: Task, honest: Floats) -> Integers:
        """Return the upload that goes furthest in their direction: every value at an end."""
        rotated = task.rotated(self._aim(query, honest))
        return np.where(rotated < 0, -task.mechanism.reach, task.mechanism.reach)


def against_the_gradient(query: Query, honest: Floats) -> Floats:
    """Aim up the readers' loss."""
    direction = -honest
    direction[len(query.weights) or len(direction) :] = 0  # counters move no weight
    return direction


def promoting_the_unread(log: Log, published_since: Callable[[int], float]) -> Aim:
    """Return the aim of making the least clicked articles in circulation trend."""
    keys = trending.article_keys(log.articles.ids)
    clicks = np.bincount(log.candidates.values[log.labels], minlength=len(keys))
    least_first = clicks.argsort(kind="stable")
    published = log.published[least_first]

    def aim(query: Query, _: Floats) -> Floats:
        window = Window(query.number)
        is_live = (published < window.start) & (published >= published_since(window.start))
        promoted = keys[least_first[is_live][:PROMOTED]]
        count = len(promoted)
        by_uploads = query.length == trend_codes.LENGTH
        reports = Reports(
            devices=np.zeros(count, np.int64),
            keys=promoted,
            clicked=np.ones(count, bool),
            expected=np.full(count, 0.25),  # or the server would take the surprise for noise
            is_lone=np.full(count, by_uploads),
        )
        if by_uploads:
            return np.asarray(trend_codes.vectors(window, reports, devices=1)[0], np.float64)
        return window.vectors(reports).total()

    return aim
