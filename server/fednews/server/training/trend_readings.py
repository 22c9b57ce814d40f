"""Reading each article's part out of one window's noisy sum."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.server.training.pooled_sum import PooledSum
from fednews.shared.protocol.trending import COPIES, SLOTS, Floats, Integers, Window
from fednews.shared.uploads import trend_codes
from fednews.shared.uploads.trend_codes import (
    CODE_LENGTH,
    CODES_NORM,
    COUNTER_NORM,
    EXPECTED,
    LONE_CLICKS,
    SIGNALS,
    SURPRISE,
)

_MEDIAN_OF_NORMAL = 0.6745  # of its absolute value
# The strongest codes are fitted together, so that they do not disturb the reading of the others.
# They are found a few at a time, while they stand this many standard deviations above the rest.
_CODES_AT_A_TIME = 12
_MAX_FITTED = CODE_LENGTH // 4
_STANDING_OUT = 3.5


@dataclass(frozen=True)
class SignalReading:
    """What one window says of one signal."""

    sums: Floats  # for each article that was in circulation
    variances: Floats
    devices: float  # that reported it
    devices_variance: float = 0.0


@dataclass(frozen=True)
class Reading:
    """What one window says, by signal. A cohort's sum has no lone clicks."""

    window: Window
    articles: Integers  # that were in circulation
    signals: dict[int, SignalReading]


def read_window(
    window: Window, pooled: PooledSum, keys: NDArray[np.uint64], live: Integers
) -> Reading:
    """Read the articles `live` of `keys`. A sum's length shows which kind of vector it adds up."""
    if not len(live):
        return Reading(window, live, {})
    read = _read_codes if len(pooled.total) == trend_codes.LENGTH else _read_sketch
    return Reading(window, live, read(window, pooled, keys[live]))


def _read_sketch(
    window: Window, pooled: PooledSum, keys: NDArray[np.uint64]
) -> dict[int, SignalReading]:
    """Read cohorts' count sketch, in which each article has a few copies."""
    slots, signs = window.slots(keys)
    halves = pooled.total.reshape(2, SLOTS)
    copies = halves[:, slots] * signs  # [2, COPIES, articles]
    # With many devices, other articles in a slot disturb more than the noise does.
    usual = (np.median(np.abs(halves), 1, keepdims=True) / _MEDIAN_OF_NORMAL) ** 2
    noise = usual.clip(min=max(pooled.variance, 1e-6))
    # A copy that shares its slot with a much shown article stands far from the others.
    middle = np.median(copies, 1, keepdims=True)
    reach = 3 * np.sqrt(noise)[..., None]
    sums = copies.clip(middle - reach, middle + reach).sum(1) / math.sqrt(COPIES)
    variances = noise + (copies.var(1, ddof=1) - 4 * noise).clip(min=0)
    return {
        signal: SignalReading(sums[half], variances[half], pooled.devices)
        for half, signal in enumerate([SURPRISE, EXPECTED])
    }


def _read_codes(
    window: Window, pooled: PooledSum, keys: NDArray[np.uint64]
) -> dict[int, SignalReading]:
    """Read a task's sum of codes, by orthogonal matching pursuit (Pati et al., 1993)."""
    total = (pooled.total[:CODE_LENGTH] / CODES_NORM).astype(np.float32)
    codes = np.vstack([trend_codes.codes(window, keys, signal) for signal in SIGNALS])
    fitted = np.zeros(0, np.int64)
    weights = np.zeros(0, np.float32)
    while True:
        rest = total - weights @ codes[fitted]
        sums = codes @ rest
        # What the fit leaves is noise, and the many codes that are too weak to be found.
        left = CODE_LENGTH - len(fitted)
        variance = max(float(rest @ rest) / left, pooled.variance / CODES_NORM**2)
        strongest = np.argsort(-np.abs(sums))[:_CODES_AT_A_TIME]
        found = strongest[np.abs(sums[strongest]) > _STANDING_OUT * math.sqrt(variance)]
        if not len(found) or len(fitted) + len(found) > _MAX_FITTED:
            break
        fitted = np.concatenate([fitted, found])
        weights = np.linalg.lstsq(codes[fitted].T, total)[0]
    # The fit has absorbed part of every other code.
    sums *= CODE_LENGTH / left
    sums[fitted] = weights
    variances = np.full(len(keys), variance * CODE_LENGTH / left)

    on_lists, lone = pooled.total[CODE_LENGTH:] / COUNTER_NORM
    devices = {SURPRISE: on_lists, EXPECTED: on_lists, LONE_CLICKS: lone}
    return {
        signal: SignalReading(
            sums=of_signal.astype(np.float64),
            variances=variances,
            devices=devices[signal],
            devices_variance=pooled.variance / COUNTER_NORM**2,
        )
        for signal, of_signal in zip(SIGNALS, np.split(sums, len(SIGNALS)), strict=True)
    }
