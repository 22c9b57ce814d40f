"""From windows' noisy sums to each article's trend. Nothing here costs privacy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.server.config.settings import Settings
from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.trend_readings import Reading, read_window
from fednews.shared.protocol.trending import MAX_PUBLISHED, MAX_SCORE, Floats, Window, fading
from fednews.shared.uploads.trend_codes import EXPECTED, LONE_CLICKS, SURPRISE

# The prior's standard deviation, for the log of an article's real over its expected clicks.
TYPICAL_TREND = 0.5
# The same for lone clicks. They follow what else shows an article, such as the front page.
TYPICAL_POPULARITY = 2.5
# So they also go stale this many times as fast.
LONE_CLICKS_FADING = 8
# An article's expected clicks for each device are taken to be any of these, with equal chance.
_EXPOSURES = np.geomspace(1e-4, 1, 24)
_DEVIATIONS = np.linspace(-2.5, 5.5, 65)  # of the prior, at which a popularity is tried
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class _Signal:
    """One signal of every article, added up over windows that count less with age."""

    sums: Floats
    variances: Floats  # zero for an article that no window has read
    devices: float  # that surely reported it, weighted alike
    largest_window: float  # the most of them in one window


class TrendEstimator:
    """The trends of a fixed list of articles, as of the last window that it was given."""

    def __init__(self, keys: NDArray[np.uint64], published: Floats, settings: Settings) -> None:
        self._keys = keys
        self._published = published
        self._pace = settings.trending
        self._sharpness = settings.sharpness
        self._readings: list[Reading] = []

    def add(self, window: Window, pooled: PooledSum) -> None:
        """Take the next window's sum, and forget those that are too old to count."""
        pace = self._pace
        is_published = self._published < window.start + pace.window
        live = np.flatnonzero(
            is_published & (self._published >= pace.published_since(window.start))
        )
        oldest = window.start - pace.memory
        self._readings = [each for each in self._readings if each.window.start >= oldest]
        self._readings.append(read_window(window, pooled, self._keys, live))

    def scores(self, untrended: Callable[[NDArray[np.int64]], Floats]) -> NDArray[np.float16]:
        """Return what devices add to their model's score of each article, as it is published.

        `untrended` gives the model's scores of some articles, for a reader with no history.
        """
        trends = self._from_lists() + self._from_lone_clicks(untrended)
        too_weak = _NEGLIGIBLE
        if len(trends) > MAX_PUBLISHED:
            too_weak = max(too_weak, np.sort(np.abs(trends))[-MAX_PUBLISHED - 1])
        trends[np.abs(trends) <= too_weak] = 0
        return (trends / self._sharpness).clip(-MAX_SCORE, MAX_SCORE).astype(np.float16)

    def _from_lists(self) -> Floats:
        """Return the log of each article's real over its expected clicks, where it was shown."""
        surprise = self._signal(SURPRISE, self._pace.half_life)
        expected = self._signal(EXPECTED, self._pace.half_life)
        trends = np.zeros(len(self._keys))
        if surprise.devices:
            read = surprise.variances > 0
            sums = np.stack([surprise.sums[read], expected.sums[read]])
            noise = np.stack([surprise.variances[read], expected.variances[read]])
            trends[read] = _shrunk(sums, noise, surprise.largest_window)
        return trends.clip(-MAX_SCORE, MAX_SCORE)

    def _from_lone_clicks(self, untrended: Callable[[NDArray[np.int64]], Floats]) -> Floats:
        """Return the same for lone clicks, which are expected on any article in circulation."""
        clicks = self._signal(LONE_CLICKS, self._pace.half_life / LONE_CLICKS_FADING)
        trends = np.zeros(len(self._keys))
        if not clicks.devices:
            return trends
        live = self._readings[-1].articles
        live = live[clicks.variances[live] > 0]
        if len(live):
            logits = self._sharpness * untrended(live).astype(np.float64)
            odds = np.exp(logits - logits.max())
            expected = clicks.devices * odds / odds.sum()
            popularity = _popularity(clicks.sums[live], clicks.variances[live], expected)
            # Most articles have no clicks to speak of, and at zero they need not be published. Zero
            # is higher still if the most popular would otherwise tie at the largest score.
            zero = max(np.median(popularity), popularity.max() - self._sharpness * MAX_SCORE)
            trends[live] = (popularity - zero).clip(min=0)
        return trends

    def _signal(self, signal: int, half_life: float) -> _Signal:
        sums, variances = np.zeros((2, len(self._keys)))
        devices = of_devices = largest_window = 0.0
        for reading in self._readings:
            if signal not in reading.signals:
                continue
            found = reading.signals[signal]
            weight = fading(self._readings[-1].window.start - reading.window.start, half_life)
            sums[reading.articles] += weight * found.sums
            variances[reading.articles] += weight**2 * found.variances
            devices += weight * found.devices
            of_devices += weight**2 * found.devices_variance
            largest_window = max(largest_window, weight * found.devices)
        surely = max(0.0, devices - 2 * math.sqrt(of_devices))
        return _Signal(sums, variances, surely, min(largest_window, surely))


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
    gains = (_chances(misfit) * TYPICAL_TREND**2 * exposure / of_surprise).sum(1)
    return np.asarray(sums[0] * gains)


def _popularity(clicks: Floats, noise: Floats, expected: Floats) -> Floats:
    """Return the log of the posterior mean of an article's clicks over its expected ones."""
    ratios = np.exp(TYPICAL_POPULARITY * _DEVIATIONS - TYPICAL_POPULARITY**2 / 2)
    rates = expected[:, None] * ratios
    variances = noise[:, None] + rates + (0.15 * rates) ** 2
    misfit = (clicks[:, None] - rates) ** 2 / variances + np.log(variances) + _DEVIATIONS**2
    return np.asarray(np.log(_chances(misfit) @ ratios))


def _chances(misfit: Floats) -> Floats:
    """Turn each row of -2 × log-likelihoods into chances that add up to 1."""
    odds = np.exp((misfit.min(1, keepdims=True) - misfit) / 2)
    return np.asarray(odds / odds.sum(1, keepdims=True))
