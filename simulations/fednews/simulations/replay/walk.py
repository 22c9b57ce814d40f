"""Walking a log in time, and scoring each impression with the trends that were out before it."""

import os
from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import cast

import numpy as np

from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.trends import TrendEstimator
from fednews.shared.progress import Progress, silent
from fednews.shared.protocol import trending
from fednews.shared.protocol.pacing import grace_seconds
from fednews.shared.protocol.rounds import TRENDS, Query
from fednews.shared.protocol.trending import Window
from fednews.shared.uploads.plan import TaskPlan
from fednews.shared.uploads.upload import upload_bytes
from fednews.simulations.config import Config
from fednews.simulations.devices.attackers import promoting_the_unread
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.devices.transports import SimulatedTransport
from fednews.simulations.log import Log
from fednews.simulations.replay.front_page import FrontPages, Scorer
from fednews.simulations.replay.presence import VISIT_GAP, replayed_windows
from fednews.simulations.replay.trend_clients import TrendClients
from fednews.simulations.replay.trending_devices import TrendingDevices
from fednews.simulations.results import ReplayMetrics, Trending
from fednews.simulations.scoring.feed_metrics import Scores
from fednews.simulations.scoring.metrics import measure
from fednews.simulations.training.noisy_sums import NoisySums


def replay(
    scores: Scores,
    scorer: Scorer,
    log: Log,
    config: Config,
    devices: SimulatedTransport | None = None,
    progress: Progress = silent,
) -> tuple[Scores, ReplayMetrics]:
    """Return the frozen model's `scores` with trends added, and their metrics.

    `scorer` is that model. The log's readers are simulated here, unless `devices` reaches them.
    """
    config = config.for_replay()
    pace = config.trending
    server = _Server(TrendClients(log, config.sharpness * scores, config), config, devices)
    windows = replayed_windows(log, config)
    starts = sorted({window.start + later for window in windows for later in (0, pace.window)})
    pages = FrontPages(log, scorer, starts, oldest=pace.circulation)
    estimator = TrendEstimator(trending.article_keys(log.articles.ids), log.published, config)
    trends = np.zeros(len(log.articles))
    fresh_until = 0.0

    # A window's trends are out once its last uploads are in. Until then, the last ones stand.
    delay = grace_seconds(pace.window) if config.uses_helper else 0
    order = server.clients.times.argsort(kind="stable")
    firsts = server.clients.times[order].searchsorted([each.start + delay for each in windows[1:]])
    periods = list(zip(windows, np.split(order, firsts), strict=True))
    scores = scores.copy()
    hits = 0
    for window, impressions in progress(periods, "Replaying"):
        boost = trends * trending.fading(window.start - fresh_until, pace.half_life)
        places, _ = log.candidates.places(impressions)
        articles = log.candidates.values[places]
        scores[places] += boost[articles]
        hits += np.isin(articles[log.labels[places]], pages.top(window.start, boost)).sum()

        if pooled := server.release(window):
            estimator.add(window, pooled)
            untrended = partial(pages.scores, window.start + pace.window)
            trends = estimator.scores(untrended).astype(np.float64)
            fresh_until = pace.fresh_until(window.start)
    facts: Trending = {"hit10": float(hits / log.labels.sum()), "windows": len(windows)}
    accuracy = asdict(measure(scores, log.candidates, log.labels))
    return scores, cast(ReplayMetrics, {**accuracy, **facts, **server.describe()})


class _Server:
    """Sums one window after another, and counts what that took."""

    def __init__(
        self, clients: TrendClients, config: Config, devices: SimulatedTransport | None
    ) -> None:
        log = clients.log
        if devices is None:
            devices = InProcess(
                TrendingDevices(clients, range(log.readers), config, os.urandom(32))
            )
        aim = promoting_the_unread(log, config.trending.published_since)
        self.clients = clients
        self._config = config
        self._sums = NoisySums(devices, config, aim)
        self._plan = config.trending_task_plan() if config.uses_helper else config.trending_plan()
        self._counts: Counter[str] = Counter()

    def release(self, window: Window) -> PooledSum | None:
        """Return the window's noisy sum, unless no device took part in it."""
        plan = self._plan
        if isinstance(plan, TaskPlan):
            until, uploads = self.clients.timers.open_until(window)
            if not uploads:
                return None
            query = Query(window.start, TRENDS, plan.length, values={"until": until})
            pooled = self._sums.by_uploads(query, plan.mechanism, members=np.zeros(0, np.int64))
            self._counts.update(uploads=uploads, contributions=pooled.devices)
            return pooled
        groups = [meeting.readers for meeting in self.clients.meetings[window.start]]
        if not groups:
            return None
        pooled = self._sums.in_cohorts(Query.for_trends(window), plan, groups)
        failed = len(groups) - pooled.cohorts
        self._counts.update(
            cohorts=len(groups), failed_cohorts=failed, contributions=pooled.devices
        )
        return pooled if pooled.devices else None

    def describe(self) -> Trending:
        """Return the terms of the replay, and the counts of what devices did."""
        config = self._config
        counts = self._counts
        per_visit = None
        if isinstance(self._plan, TaskPlan) and config.availability == "visits":
            sent = counts["uploads"] * upload_bytes(self._plan.mechanism)
            per_visit = round(sent / len(self.clients.presence.readers))
        return {
            "aggregation": config.aggregation,
            "horizon": config.horizon,
            "availability": config.availability,
            "cohorts": counts["cohorts"],
            "failed_cohorts": counts["failed_cohorts"],
            "contributions": counts["contributions"],
            "uploads": counts["uploads"],
            "upload_bytes_per_visit": per_visit,
            "assumes": _assumptions(config),
        }


def _assumptions(config: Config) -> str:
    online = "Devices are always online."
    if config.availability == "visits":
        online = (
            f"A device is online from a visit's first impression until {config.linger:g} s after "
            f"its last, and a pause of {VISIT_GAP // 60} minutes ends a visit."
        )
    return (
        f"{online} Budgets must last for {config.horizon}. Who is online when is public, as are "
        "publication times, taken to be the hour when an article was first shown."
    )
