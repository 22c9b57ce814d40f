"""The jobs that keep a running server's catalogue up to date, and its state small."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

from fednews.server.config.durations import duration
from fednews.server.service import articles, versions
from fednews.server.service.catalogue_options import NEVER
from fednews.server.service.following import Follower
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.text.encoding_cache import forget_texts

STEP_SECONDS = 1.0
# Articles retire in batches, because each retirement gives every device a new manifest to fetch.
RETIRING_SECONDS = 3600
log = logging.getLogger("fednews")


def jobs(state: State, settings: ServiceSettings) -> dict[str, Callable[[], object]]:
    """Return each job's step, by the job's name. A step returns at once unless it is due.

    A server with no article has nothing to serve, so its first look at a feed is taken here.
    """
    steps: dict[str, Callable[[], object]] = {
        "Ending embargoes": partial(articles.release_due, state),
        "Retiring old articles": _Retiring(state, settings).step,
    }
    if settings.follow:
        follower = Follower(state, settings)
        steps["Following the feed"] = follower.step
        with state.database.reading() as db:
            is_empty = not articles.count_live(db)
        if is_empty:
            follower.step()
    return steps


class _Retiring:
    """The job that retires old articles, and deletes those that left long ago and old models."""

    def __init__(self, state: State, settings: ServiceSettings) -> None:
        self._state = state
        self._settings = settings
        self._last = -math.inf

    def step(self) -> None:
        now = time.time()
        if 0 <= now - self._last < RETIRING_SECONDS:
            return
        age = self._settings.retire_after
        if age != NEVER:
            retired = articles.retire_old(self._state, duration(age), self._settings.keep_articles)
            if retired:
                log.info("Retired %d articles that were older than %s", retired, age)
        forget_texts(articles.forget_departed(self._state))
        if self._settings.keep_versions:
            versions.delete_old(self._state, self._settings.keep_versions)
        self._last = now
