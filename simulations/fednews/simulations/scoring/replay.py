"""The `replay` protocol: walk a log in time, and score with what was released before."""

import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import cast

import numpy as np

from fednews.server.training.sum_request import SumRequest
from fednews.server.training.trends import Release, trends
from fednews.shared.progress import Progress, silent
from fednews.shared.protocol import trending
from fednews.shared.protocol.rounds import Query, Transport
from fednews.shared.protocol.trending import Integers, Window
from fednews.simulations.config import Config
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.devices.trend_clients import TrendClients
from fednews.simulations.devices.trending_devices import TrendingDevices
from fednews.simulations.log import Log
from fednews.simulations.results import ReplayMetrics
from fednews.simulations.scoring.feed_metrics import Scores
from fednews.simulations.scoring.metrics import measure

ASSUMES = (
    "A device is online from an impression until the end of that window. Who is online when is "
    "public, as are publication times, taken to be the hour when an article was first shown."
)


def replay(
    scores: Scores,
    log: Log,
    config: Config,
    devices: Transport | None = None,
    progress: Progress = silent,
) -> tuple[Scores, ReplayMetrics]:
    """Return the frozen model's `scores` with trends added, and their metrics.

    The log's readers are simulated here, unless `devices` gives another way to them.
    """
    config = config.for_replay()
    pace = config.trending
    plan = config.trending_plan()
    if devices is None:
        clients = TrendClients(log, config.sharpness * scores, pace)
        devices = InProcess(TrendingDevices(clients, range(log.readers), config, os.urandom(32)))
    keys = trending.article_keys(log.articles.ids)
    scores = scores.copy()
    boost = np.zeros(len(keys))  # each article's trend, as of the last release
    turns = np.zeros(log.readers, np.int64)
    releases: list[Release] = []
    counts = Counter(dict.fromkeys(["cohorts", "failed_cohorts", "contributions"], 0))
    windows = list(_windows(log, pace.window))
    first_window, _ = windows[0]
    for window, impressions in progress(windows, "Replaying"):
        if releases:
            places, _ = log.candidates.places(impressions)
            age = window.start - releases[-1].window.start - pace.window
            left = trending.fading(age, pace.half_life) / config.sharpness
            scores[places] += left * boost[log.candidates.values[places]]

        # Readers come when they read, which spreads their turns without any phase.
        elapsed = (window.start - first_window.start) / pace.horizon
        online = np.unique(log.reader[impressions]).astype(np.int64)
        members = online[turns[online] < trending.turns_by(elapsed, pace.turns, phase=1)]
        count = min(math.ceil(len(members) / plan.max_cohort), len(members) // plan.min_cohort)
        if not count:
            continue
        groups = np.array_split(members[: count * plan.max_cohort], count)
        turns[np.concatenate(groups)] += 1
        pooled = SumRequest(Query.for_trends(window), plan).ask(devices, groups)
        failed = count - pooled.cohorts
        counts.update(cohorts=count, failed_cohorts=failed, contributions=pooled.devices)
        if pooled.devices:
            releases = [r for r in releases if r.window.start >= window.start - pace.memory]
            releases.append(Release(window, pooled))
            boost = trends(keys, log.published, releases, config)
    accuracy = asdict(measure(scores, log.candidates, log.labels))
    metrics = accuracy | {"windows": len(windows), **counts, "assumes": ASSUMES}
    return scores, cast(ReplayMetrics, metrics)


def _windows(log: Log, seconds: int) -> Iterator[tuple[Window, Integers]]:
    starts = log.seconds // seconds * seconds
    order = starts.argsort(kind="stable")
    distinct, firsts = np.unique(starts[order], return_index=True)
    return zip(map(Window, distinct.tolist()), np.split(order, firsts[1:]), strict=True)
