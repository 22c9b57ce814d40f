"""Which cohorts form in a replay: devices call as the SDK does, and wait by the server's rule."""

from typing import NamedTuple

import numpy as np

from fednews.server.training.gathering import Gathering
from fednews.shared.protocol.pacing import (
    COHORT_SECONDS,
    COMPUTE_SECONDS,
    cohort_wait,
    has_turn,
    jittered,
)
from fednews.shared.protocol.trending import Floats, Integers, Window
from fednews.simulations.config import Config
from fednews.simulations.replay.presence import Presence

# A lobby is looked at this often in a window. A server's is looked at ten times a second.
_TICKS = 360


class Meeting(NamedTuple):
    """One cohort of a window."""

    readers: Integers  # ascending
    called: Floats  # when each computed its vector


class Calls(NamedTuple):
    """Calls of `participate` that ask to join a window, in order of time."""

    readers: Integers
    times: Floats
    offline: Floats  # when the device goes away, whatever it has promised


def meetings(presence: Presence, windows: list[Window], config: Config) -> dict[int, list[Meeting]]:
    """Return each window's cohorts, by the window's start."""
    pace = config.trending
    readers = len(presence.phases)
    gathering = Gathering(config.min_cohort, config.max_cohort, pace.gather_seconds)
    draws = np.random.default_rng(0)  # public, so that every node works out the same schedule
    # A device that is always online has had every turn that it was due before the log began.
    before = windows[0].start - pace.window if config.availability == "always" else -np.inf
    last_turn = np.full(readers, before, np.float64)
    next_call = presence.starts.copy()  # in each stretch; `start` makes its first call at once
    found = {}
    for window in windows:
        span = window.start, window.start + pace.window
        stretches = presence.during(*span)
        online = presence.readers[stretches]
        is_due = has_turn(
            last_turn[online], window.start, pace.turn_seconds, presence.phases[online]
        )
        calls = calls_during(presence, stretches[is_due], next_call, span, draws)
        found[window.start] = cohorts_of(calls, span, gathering, config.window_room(readers))
        for meeting in found[window.start]:
            last_turn[meeting.readers] = window.start
    return found


def calls_during(
    presence: Presence,
    stretches: Integers,
    next_call: Floats,
    span: tuple[float, float],
    draws: np.random.Generator,
) -> Calls:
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
    return Calls(presence.readers[in_order], all_times[order], presence.ends[in_order])


def cohorts_of(
    calls: Calls, span: tuple[float, float], gathering: Gathering, room: int
) -> list[Meeting]:
    """Return the cohorts that a lobby forms of these calls, while it is open."""
    arrived = calls.times + COMPUTE_SECONDS
    leaves = arrived + cohort_wait(COHORT_SECONDS)
    ticks, step = np.linspace(*span, _TICKS + 1, retstep=True)
    # A lobby starts cohorts first, and then sends away those whose wait is over.
    away = np.minimum(calls.offline, leaves + step)
    goes_early = calls.offline < leaves
    present = arrived.searchsorted(ticks, "right") - np.sort(away).searchsorted(ticks, "right")
    is_free = np.ones(len(arrived), bool)  # the caller has not yet been in a cohort
    last_cohort = -np.inf
    cohorts = []
    for now in ticks[present >= gathering.min_cohort].tolist():
        while True:
            waiting = np.flatnonzero(is_free & (arrived <= now) & (now < away))
            gone = is_free & goes_early & (last_cohort < away) & (away <= now)
            chosen = gathering.ready(
                arrived=arrived[waiting],
                leaves=leaves[waiting],
                minima=np.full(len(waiting), gathering.min_cohort),
                room=room,
                gone=int(gone.sum()),
                now=now,
            )
            members = waiting[chosen]
            if not len(members):
                break
            readers, places = np.unique(calls.readers[members], return_index=True)
            cohorts.append(Meeting(readers, calls.times[members[places]]))
            is_free &= ~np.isin(calls.readers, readers)
            room -= len(members)
            last_cohort = now
    return cohorts
