"""Where a log is divided in time, when nobody says where."""

from datetime import UTC, datetime

import numpy as np

from fednews.shared.errors import InputError
from fednews.simulations.log import Log

# The least share that is scored. No usual length of log has a whole number of days in it, which
# would leave the choice between two midnights to a handful of rows.
LEAST_SCORED = 0.12
MOST_SCORED = 0.5
_UNITS = (86_400, 3600, 60, 1)  # a day, an hour, a minute and a second


def usual_cut(log: Log) -> int:
    """Return the last midnight in UTC that leaves enough to score, in seconds since 1970.

    A log too short for that is cut at a whole hour, or failing that a minute or a second. Every
    reader weighs the same, so neither a stray row nor one busy reader moves the cut.
    """
    order = log.seconds.argsort()
    seconds = log.seconds[order]
    weights = 1 / np.bincount(log.reader)[log.reader[order]]
    share_from_here_on = weights[::-1].cumsum()[::-1] / weights.sum()
    latest = int(seconds[np.flatnonzero(share_from_here_on >= LEAST_SCORED)[-1]])
    for unit in _UNITS:
        cut = latest - latest % unit
        if share_from_here_on[seconds.searchsorted(cut)] <= MOST_SCORED:
            return cut
    if latest > seconds[0]:
        return latest
    raise InputError("the log is too short to divide by time; give a dev split, or set split_at")


def as_text(seconds: int) -> str:
    """Return a time in the form that `split_at` takes."""
    return f"{np.datetime64(seconds, 's')}Z"


def as_seconds(text: str) -> int:
    """Return the seconds since 1970 of a time that `as_text` wrote."""
    return int(datetime.fromisoformat(text).astimezone(UTC).timestamp())
