"""The noise that a real audience would get, for each way of aggregating.

Readers visit at random times, evenly through the day, and stay for a random time. Cohorts are
found by playing such visits through the server's own rule.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np

from fednews.server.config.durations import DAY
from fednews.server.service.settings import ServiceSettings
from fednews.server.training.gathering import Gathering
from fednews.shared.errors import InputError
from fednews.shared.privacy.plan import Plan
from fednews.shared.protocol.pacing import COHORT_SECONDS, UPLOAD_SECONDS
from fednews.shared.uploads.plan import AGGREGATORS, TaskPlan
from fednews.simulations.replay.lobbies import calls_during, cohorts_of
from fednews.simulations.replay.presence import Presence

MONTH = 30 * DAY
MAX_VISITS = 1000
# A period is played in this many parts, as fewer and fewer devices still have their turn.
_PARTS = 12
# Of each part, a sample is played: this long, unless that would be more visits.
_SAMPLE_SECONDS = 3600.0
_SAMPLE_VISITS = 100_000


class Sum(TypedDict):
    """What one round of training, or one window of trending, can expect."""

    devices: float  # whose vectors say something
    cohorts: float | None
    noise_on_mean: float | None  # in clips, on each value. None if nothing is summed


class Cohorts(NamedTuple):
    """How many cohorts form in a second, and their mean size."""

    rate: float
    size: float


@dataclass(frozen=True)
class Audience:
    """The readers who come in a month, how often each comes, and for how many seconds."""

    readers: int
    visits: float
    visit_seconds: float

    def __post_init__(self) -> None:
        if not 0 < self.visits <= MAX_VISITS:
            raise InputError(f"visits must be above 0 and at most {MAX_VISITS:,} a month")
        if self.visits * self.visit_seconds > MONTH:
            raise InputError("so many visits of this length do not fit in a month")

    @property
    def rate(self) -> float:
        """One reader's visits in a second."""
        return self.visits / MONTH

    @property
    def upload_rate(self) -> float:
        """One reader's visits in a second during which the timer for uploads fires."""
        periods = self.visit_seconds / UPLOAD_SECONDS
        return self.rate * periods * -math.expm1(-1 / periods)


def forecast(
    audience: Audience, settings: ServiceSettings, length: int
) -> dict[str, dict[str, Sum]]:
    """Return what a round and a window can expect, by aggregation. `length` is a gradient's."""
    by_cohorts = {"training": _round_of_cohorts(audience, settings, length)}
    if settings.trending_share:
        by_cohorts["trending"] = _window_of_cohorts(audience, settings)
    if settings.has_local_noise:
        return {"cohort": by_cohorts}
    by_uploads = {"training": _round_of_uploads(audience, settings, length)}
    if settings.trending_share:
        by_uploads["trending"] = _window_of_uploads(audience, settings)
    return {"cohort": by_cohorts, "helper": by_uploads}


def _round_of_uploads(audience: Audience, settings: ServiceSettings, length: int) -> Sum:
    came = -math.expm1(-audience.upload_rate * settings.interval)
    devices = min(audience.readers * came, settings.quota)
    return _uploaded(settings.task_plan(settings.population, length), devices)


def _window_of_uploads(audience: Audience, settings: ServiceSettings) -> Sum:
    """Each visit is taken to have one click, for which the pace may or may not have a turn."""
    pace = settings.trending
    rate = min(audience.upload_rate, 1 / pace.turn_seconds)
    devices = min(audience.readers * rate * pace.window, settings.window_uploads)
    return _uploaded(settings.trending_task_plan(), devices)


def _uploaded(plan: TaskPlan, devices: float) -> Sum:
    mechanism = plan.mechanism
    on_sum = math.sqrt(AGGREGATORS * mechanism.variance) / mechanism.scale / plan.clip
    return {"devices": devices, "cohorts": None, "noise_on_mean": on_sum / devices}


def _round_of_cohorts(audience: Audience, settings: ServiceSettings, length: int) -> Sum:
    gathering = Gathering(settings.min_cohort, settings.max_cohort, settings.gather_seconds)
    formed = _play(audience, gathering, settings.training_pace.turn_seconds)
    devices = min(formed.rate * formed.size * settings.interval, settings.quota)
    return _in_cohorts(settings.plan(settings.max_cohort, length), formed.size, devices, 1.0)


def _window_of_cohorts(audience: Audience, settings: ServiceSettings) -> Sum:
    """A device joins as its visit begins, so it has clicks only from another recent visit."""
    pace = settings.trending
    gathering = Gathering(settings.min_cohort, settings.max_cohort, pace.gather_seconds)
    formed = _play(audience, gathering, pace.turn_seconds)
    room = settings.window_room(settings.population)
    devices = min(formed.rate * formed.size * pace.window, room)
    with_clicks = -math.expm1(-audience.rate * pace.recent)
    return _in_cohorts(settings.trending_plan(), formed.size, devices, with_clicks)


def _in_cohorts(plan: Plan, size: float, devices: float, with_data: float) -> Sum:
    if not devices:
        return {"devices": 0.0, "cohorts": 0.0, "noise_on_mean": None}
    mechanism = plan.calibrate_noise(round(size))
    on_sum = math.sqrt(devices * mechanism.share_variance) / mechanism.sensitivity
    useful = devices * with_data
    return {"devices": useful, "cohorts": devices / size, "noise_on_mean": on_sum / useful}


def _play(audience: Audience, gathering: Gathering, period: float) -> Cohorts:
    """Return the cohorts of a period in which each device has one turn."""
    draws = np.random.default_rng(0)
    part = period / _PARTS
    due = float(audience.readers)
    cohorts = 0.0
    for _ in range(_PARTS):
        sample = _sample(due * audience.rate, audience.visit_seconds, gathering, draws)
        # Fewer come as more are served, also within a part.
        served = -due * math.expm1(-sample.rate * sample.size * part / due)
        if served:
            cohorts += served / sample.size
            due = max(due - served, 1e-9)
    size = (audience.readers - due) / cohorts if cohorts else 0.0
    return Cohorts(cohorts / period, size)


def _sample(
    arrivals: float, visit_seconds: float, gathering: Gathering, draws: np.random.Generator
) -> Cohorts:
    """Play visits that begin at this rate, for a while."""
    seconds = min(_SAMPLE_SECONDS, _SAMPLE_VISITS / arrivals)
    starts = np.sort(draws.uniform(0, seconds, draws.poisson(arrivals * seconds)))
    ends = starts + draws.exponential(visit_seconds, len(starts))
    visits = np.arange(len(starts))
    # On a little longer, so that the last to arrive are served too.
    span = (0.0, seconds + min(seconds, gathering.gather_seconds, COHORT_SECONDS) + 2)
    calls = calls_during(Presence(visits, starts, ends, []), visits, starts.copy(), span, draws)
    sizes = [len(each.readers) for each in cohorts_of(calls, span, gathering, len(starts))]
    return Cohorts(len(sizes) / seconds, float(np.mean(sizes)) if sizes else 0.0)
