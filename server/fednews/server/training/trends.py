"""From windows' noisy sums to each article's trend. Nothing here costs privacy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.server.config.settings import Settings
from fednews.server.training.pooled_sum import PooledSum
from fednews.shared.protocol.trending import (
    COPIES,
    MAX_PUBLISHED,
    MAX_SCORE,
    SLOTS,
    Floats,
    Window,
    fading,
)

# The prior's standard deviation, for the log of an article's real over its expected clicks.
TYPICAL_TREND = 0.5
# An article's expected clicks for each device are taken to be any of these, with equal chance.
_EXPOSURES = np.geomspace(1e-4, 1, 24)
_MEDIAN_OF_NORMAL = 0.6745  # of its absolute value
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Release:
    """One window's noisy sum, which is public once it is made."""

    window: Window
    pooled: PooledSum


def trends(
    keys: NDArray[np.uint64], published: Floats, releases: Sequence[Release], settings: Settings
) -> Floats:
    """Return what to add to the log of each article's odds, as of the last release."""
    if not (len(keys) and releases):
        return np.zeros(len(keys))
    pace = settings.trending
    latest = releases[-1].window.start
    sums, variances = np.zeros((2, 2, len(keys)))  # of the surprise, and of the expected clicks
    devices = 0.0
    for release in releases:
        weight = fading(latest - release.window.start, pace.half_life)
        end = release.window.start + pace.window
        live = np.flatnonzero((published < end) & (published >= end - pace.circulation))
        values, variance = _read(release, keys[live])
        sums[:, live] += weight * values
        variances[:, live] += weight**2 * variance
        devices = max(devices, weight * release.pooled.devices)
    scores = np.zeros(len(keys))
    counted = variances[0] > 0
    scores[counted] = _shrunk(sums[:, counted], variances[:, counted], devices)
    too_weak = _NEGLIGIBLE
    if len(keys) > MAX_PUBLISHED:
        too_weak = max(too_weak, np.sort(np.abs(scores))[-MAX_PUBLISHED - 1])
    scores[np.abs(scores) <= too_weak] = 0
    return scores.clip(-MAX_SCORE, MAX_SCORE)


def _read(release: Release, keys: NDArray[np.uint64]) -> tuple[Floats, Floats]:
    """Return both sums of each article and their variances, from its copies in one window."""
    slots, signs = release.window.slots(keys)
    halves = release.pooled.total.reshape(2, SLOTS)
    copies = halves[:, slots] * signs  # [2, COPIES, articles]
    # With many devices, other articles in a slot disturb more than the noise does.
    usual = (np.median(np.abs(halves), 1, keepdims=True) / _MEDIAN_OF_NORMAL) ** 2
    noise = usual.clip(min=max(release.pooled.variance, 1e-6))
    # A copy that shares its slot with a much shown article stands far from the others.
    middle = np.median(copies, 1, keepdims=True)
    reach = 3 * np.sqrt(noise)[..., None]
    values = copies.clip(middle - reach, middle + reach).sum(1) / math.sqrt(COPIES)
    return values, noise + (copies.var(1, ddof=1) - 4 * noise).clip(min=0)


def _shrunk(sums: Floats, noise: Floats, devices: float) -> Floats:
    """Return the trend's posterior mean, where surprise ≈ trend × exposure.

    Most articles are hardly shown, and their sums are all noise. The expected clicks tell which.
    """
    exposure = devices * _EXPOSURES
    surprise, expected = sums[..., None]
    of_surprise = noise[0, :, None] + exposure / 2 + (TYPICAL_TREND * exposure) ** 2
    of_expected = noise[1, :, None] + exposure / 10 + (0.15 * exposure) ** 2
    misfit = (expected - exposure) ** 2 / of_expected + surprise**2 / of_surprise
    misfit += np.log(of_expected * of_surprise)
    chances = np.exp((misfit.min(1, keepdims=True) - misfit) / 2)
    gains = (chances * TYPICAL_TREND**2 * exposure / of_surprise).sum(1) / chances.sum(1)
    return np.asarray(sums[0] * gains)
