"""The two schedules on which `Client.start` takes part. Neither depends on clicks."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from fednews.client.federation.outcome import Outcome
from fednews.shared.errors import NetworkError, RefusalError, StorageError
from fednews.shared.protocol.pacing import cohort_wait, jittered, next_tick

LONGEST_PAUSE = 6 * 3600.0
Report = Callable[[Outcome], None]
log = logging.getLogger("fednews")


def call_for_cohorts(
    participate: Callable[[float], Outcome],
    closed: threading.Event,
    every: float,
    report: Report | None,
) -> None:
    """Ask for a cohort at once, and again after each pause. That doubles while offline."""
    longest_pause = max(every, min(16 * every, LONGEST_PAUSE))
    pause = every
    while True:
        outcome = _safely(lambda: participate(cohort_wait(every)))
        pause = min(2 * pause, longest_pause) if outcome.status == "offline" else every
        # Set before the app's code runs, which may take a time that depends on clicks.
        due = time.monotonic() + jittered(pause, random.random())
        _tell(report, outcome, closed)
        if closed.wait(due - time.monotonic()):
            return


def upload_on_timer(
    sync: Callable[[], object],
    upload: Callable[[], Outcome],
    closed: threading.Event,
    every: float,
    phase: float,
    report: Report | None,
) -> None:
    """Sync at once, for the feed, and then upload at each tick of the device's timer."""
    with suppress(Exception):  # a failure shows again at the first tick
        sync()
    tick = time.time()
    while True:
        # The last tick counts too, because a wait may end a moment early.
        tick = next_tick(max(time.time(), min(tick, time.time() + every) + 1e-3), phase, every)
        if closed.wait(tick - time.time()):
            return
        outcome = _safely(upload)
        if report:  # apart, so that however long the app takes, no tick is missed
            threading.Thread(target=_tell, args=(report, outcome, closed), daemon=True).start()


def _safely(attempt: Callable[[], Outcome]) -> Outcome:
    """Turn any failure into an outcome, since nothing would start the thread again."""
    try:
        return attempt()
    except (NetworkError, RefusalError, StorageError) as error:
        return Outcome.of(error)
    except Exception as error:
        log.exception("Taking part failed")
        return Outcome.of(error)


def _tell(report: Report | None, outcome: Outcome, closed: threading.Event) -> None:
    if report and not closed.is_set():
        try:
            report(outcome)
        except Exception:
            log.exception("The function that was given as report failed")
