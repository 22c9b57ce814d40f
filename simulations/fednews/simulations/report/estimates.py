"""Means over seeds, with intervals from a bootstrap over readers and seeds.

Every run is measured on the same resampled readers, so differences between runs are paired.
"""

import math
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.simulations.benchmark.grid import Row
from fednews.simulations.benchmark.study import GROUP, Result
from fednews.simulations.benchmark.sweep import Findings

RESAMPLES = 2000
BLOCK = 50  # resamples that are held in memory at once
Draws = NDArray[np.float64]  # the estimate, and then its value in each resample


class Interval(NamedTuple):
    """An estimate, with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, draws: Draws) -> "Interval":
        """Return the estimate in `draws`, with the percentiles of its resamples."""
        low, high = np.quantile(draws[1:], [0.025, 0.975]).tolist()
        return cls(float(draws[0]), low, high)


@dataclass(frozen=True)
class Estimate:
    """A row of the grid, all of whose seeds finished."""

    row: Row
    seeds: list[Result]
    gains: dict[str, Draws]  # in AUC over the floor, by protocol
    by_group: dict[str, Draws] = field(default_factory=dict)  # the static gain, for some readers

    def gain(self, protocol: str = "static") -> Interval:
        """Return the gain in AUC over the floor, under one protocol of scoring."""
        return Interval.of(self.gains[protocol])

    def fact(self, *path: str) -> Any:
        """Return a fact that all seeds share. `path` has its keys in their nested facts."""
        return _at(self.seeds[0].facts, path)

    def mean(self, *path: str) -> float:
        """Return the mean over seeds of the number at `path` in their facts."""
        return fmean(_at(seed.facts, path) for seed in self.seeds)


def _at(facts: Any, path: tuple[str, ...]) -> Any:
    return reduce(getitem, path, facts)


def estimate(findings: Findings) -> list[Estimate]:
    """Return an estimate for each row of the grid.

    A row with a failed seed has none, because the mean of the others would flatter it.
    """
    floor = findings.floor.by_reader
    rows = {row: seeds for row, seeds in findings.runs.items() if not any(s.error for s in seeds)}
    parts = [
        (row, protocol)
        for row, seeds in rows.items()
        for protocol in sorted(seeds[0].by_reader.keys() - {"impressions"})
    ]
    if not parts:
        return []
    gains = np.array(
        [
            [seed.by_reader[protocol] - floor["static"] for seed in rows[row]]
            for row, protocol in parts
        ]
    )
    draws = _bootstrap(gains, floor["impressions"])
    estimates = {row: Estimate(row, seeds, gains={}) for row, seeds in rows.items()}
    for (row, protocol), values in zip(parts, draws, strict=True):
        estimates[row].gains[protocol] = values
    is_static = [protocol == "static" for _, protocol in parts]
    for key in (key for key in floor if key.startswith(GROUP)):
        members = (floor[key] > 0) & (floor["impressions"] > 0)
        if members.any():
            draws = _bootstrap(gains[is_static][..., members], floor["impressions"][members])
            for each, values in zip(estimates.values(), draws, strict=True):
                each.by_group[key.removeprefix(GROUP)] = values
    return list(estimates.values())


def _bootstrap(gains: NDArray[Any], impressions: NDArray[Any]) -> NDArray[np.float64]:
    """Return each part's mean gain for an impression, and its resamples: [parts, 1 + RESAMPLES].

    `gains` is [parts, seeds, readers], each summed over the reader's impressions. `impressions`
    has how many those are.
    """
    rng = np.random.default_rng(0)
    _, seeds, readers = gains.shape
    blocks = [gains.mean(1).sum(1, keepdims=True) / impressions.sum()]
    for _ in range(RESAMPLES // BLOCK):
        reader_counts = rng.multinomial(readers, np.full(readers, 1 / readers), BLOCK).T
        seed_shares = rng.multinomial(seeds, np.full(seeds, 1 / seeds), BLOCK).T / seeds
        totals = (gains @ reader_counts.astype(np.float64) * seed_shares).sum(1)
        blocks.append(totals / (impressions @ reader_counts).clip(min=1))
    return np.concatenate(blocks, 1)


def curves(estimates: list[Estimate]) -> dict[str, list[Estimate]]:
    """Return each series that takes an ε, on all readers, by rising ε."""
    series: dict[str, list[Estimate]] = {}
    for each in estimates:
        if each.row.epsilon is not None and each.row.readers is None:
            series.setdefault(each.row.series, []).append(each)
    return {
        name: sorted(points, key=lambda each: each.row.config.epsilon)
        for name, points in series.items()
    }


def without_noise(estimates: list[Estimate]) -> dict[str, Estimate]:
    """Return the run of each series that has no noise, which the noise's cost is measured from."""
    last = {name: points[-1] for name, points in curves(estimates).items()}
    return {name: each for name, each in last.items() if each.row.epsilon == math.inf}


def shortfall(estimate: Estimate, reference: Estimate) -> Draws:
    """Return how much less AUC one run has than another, on the same resampled readers."""
    return reference.gains["static"] - estimate.gains["static"]
