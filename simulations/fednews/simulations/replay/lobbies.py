"""Which cohorts form in a replay: devices call as the SDK does, and wait by the server's rule."""

from typing import NamedTuple

import numpy as np

from fednews.server.training.gathering import Gathering
from fednews.shared.protocol import trending
from fednews.shared.protocol.pacing import COHORT_SECONDS, COMPUTE_SECONDS, cohort_wait, jittered
from fednews.shared.protocol.trending import Floats, Integers, Window
from fednews.simulations.config import Config
from fednews.simulations.replay.presence import Presence

# A lobby is looked at this often in a window. A server's is looked at ten times a second.
_TICKS = 360


class Meeting(NamedTuple):
    """One cohort of a window."""

    readers: Integers  # ascending
    called: Floats  # when each computed its vector


class _Calls(NamedTuple):
    """Calls of `participate` that ask to join a window, in order of time."""

    readers: Integers
    times: Floats
    offline: Floats  # when the device goes away, whatever it has promised


def meetings(presence: Presence, windows: list[Window], config: Config) -> dict[int, list[Meeting]]:
    """Return each window's cohorts, by the window's start. The horizon begins with the first."""
    pace = config.trending
    draws = np.random.default_rng(0)  # public, so that every node works out the same schedule
    turns = np.zeros(len(presence.phases), np.int64)
    next_call = presence.starts.copy()  # in each stretch; `start` makes its first call at once
    found = {}
    for window in windows:
        end = window.start + pace.window
        progress = (end - windows[0].start) / pace.horizon
        stretches = presence.during(window.start, end)
        readers = presence.readers[stretches]
        allowed = trending.turns_by(progress, pace.turns, presence.phases[readers])
        due = stretches[turns[readers] < allowed]
        calls = _calls(presence, due, next_call, (window.start, end), draws)
        found[window.start] = _cohorts(calls, window, config, len(turns))
        for meeting in found[window.start]:
            turns[meeting.readers] += 1
    return found


def _calls(
    presence: Presence,
    stretches: Integers,
    next_call: Floats,
    span: tuple[float, float],
    draws: np.random.Generator,
) -> _Calls:
    """Return the calls that these stretches would make in a window if no cohort formed.

    `next_call` is moved on past them.
    """
    start, end = span
    # Calls at which it was not a device's turn returned at once, and have spread out since.
    idle = stretches[next_call[stretches] < start - COHORT_SECONDS]
    next_call[idle] = start - jittered(COHORT_SECONDS, draws.random(len(idle))) * draws.random(
        len(idle)
    )
    early = stretches[next_call[stretches] < start]
    next_call[early] += jittered(COHORT_SECONDS, draws.random(len(early)))
    next_call[early] = next_call[early].clip(min=start)

    callers = [stretches[:0]]
    times = [np.zeros(0)]
    while len(stretches):
        stretches = stretches[next_call[stretches] < np.minimum(end, presence.ends[stretches])]
        callers.append(stretches)
        times.append(next_call[stretches])
        # The end of a window sends away all who wait.
        returned = np.minimum(times[-1] + COMPUTE_SECONDS + cohort_wait(COHORT_SECONDS), end)
        next_call[stretches] = returned + jittered(COHORT_SECONDS, draws.random(len(stretches)))
    all_times = np.concatenate(times)
    order = all_times.argsort(kind="stable")
    in_order = np.concatenate(callers)[order]
    return _Calls(presence.readers[in_order], all_times[order], presence.ends[in_order])


def _cohorts(calls: _Calls, window: Window, config: Config, population: int) -> list[Meeting]:
    pace = config.trending
    gathering = Gathering(config.min_cohort, config.max_cohort, pace.gather_seconds)
    room = config.window_room(population)
    arrived = calls.times + COMPUTE_SECONDS
    leaves = arrived + cohort_wait(COHORT_SECONDS)
    ticks = np.linspace(window.start, window.start + pace.window, _TICKS + 1)
    # A lobby starts cohorts first, and then sends away those whose wait is over.
    gone = np.minimum(calls.offline, leaves + pace.window / _TICKS)
    present = arrived.searchsorted(ticks, "right") - np.sort(gone).searchsorted(ticks, "right")
    is_free = np.ones(len(arrived), bool)  # the caller has not yet been in a cohort
    cohorts = []
    for now in ticks[present >= config.min_cohort].tolist():
        while True:
            waiting = np.flatnonzero(is_free & (arrived <= now) & (now < gone))
            minima = np.full(len(waiting), config.min_cohort)
            members = waiting[gathering.ready(arrived[waiting], leaves[waiting], minima, room, now)]
            if not len(members):
                break
            readers, places = np.unique(calls.readers[members], return_index=True)
            cohorts.append(Meeting(readers, calls.times[members[places]]))
            is_free &= ~np.isin(calls.readers, readers)
            room -= len(members)
    return cohorts
