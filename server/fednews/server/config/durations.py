"""Lengths of time, as people write them."""

import re
from typing import Annotated

from pydantic import AfterValidator

from fednews.shared.errors import InputError

DAY = 86_400
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}


def duration(text: str) -> float:
    """Return the seconds in a time such as 90d or 12 hours."""
    words = "s|sec|second|m|min|minute|h|hour|d|day|w|week|y|year"
    match = re.fullmatch(rf"([0-9]*\.?[0-9]+) *({words})s?", text.strip().lower())
    if not match or text.lower().endswith("ms"):
        raise InputError(f"{text!r} must be a time with its unit, like 90d, 12h, 10m or 30s")
    if not 0 < (seconds := float(match[1]) * _UNITS[match[2][0]]) <= 100 * _UNITS["y"]:
        raise InputError(f"{text!r} must be above 0, and at most 100 years")
    return seconds


def _checked(text: str) -> str:
    duration(text)
    return text


Duration = Annotated[str, AfterValidator(_checked)]
