"""Checks of what a caller passes, so that a wrong type is named and never misread."""

import math
from numbers import Integral, Real

import numpy as np

from fednews.shared.errors import InputError


def switch(name: str, value: object) -> bool:
    """Return true or false. Text is refused, because Python takes "false" to be true."""
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def whole_number(name: str, value: object, least: int, most: float = math.inf) -> int:
    """Return a whole number from `least` to `most`, which may be one of numpy's."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"of {least} or more" if math.isinf(most) else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def number(name: str, value: object) -> float:
    """Return any real number, as a float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(f"{name} must be a number, not {value!r}")
    return float(value)


def positive_number(name: str, value: object, most: float = math.inf) -> float:
    """Return a finite number that is above 0, and at most `most`."""
    found = number(name, value)
    if not (0 < found <= most and math.isfinite(found)):
        limit = "" if math.isinf(most) else f" and at most {most:,.0f}"
        raise InputError(f"{name} must be a number above 0{limit}, not {value!r}")
    return found


def listed(name: str, value: object) -> list[str]:
    """Return the words of a list, or of a text that has commas or spaces between them."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
        return listed(name, ",".join(value))
    raise InputError(f"{name} must be text, or a list of texts, and not {value!r}")
