"""A grid's cells: those on disk are read, and the rest computed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean

from fednews.shared.errors import InputError
from fednews.shared.progress import Progress
from fednews.simulations.benchmark import cells
from fednews.simulations.benchmark.grid import Grid, Row
from fednews.simulations.benchmark.study import Cell, Result
from fednews.simulations.benchmark.workers import Workers, failure


@dataclass(frozen=True)
class Findings:
    """The results of all a report's cells."""

    floor: Result
    runs: dict[Row, list[Result]]  # by seed; the first row is the ceiling
    audits: list[Result]  # one for each way to aggregate that the runs use
    exposure: Result | None


@dataclass
class Sweep:
    """One pass over a grid, which computes only the cells that are not on disk."""

    grid: Grid
    folder: Path
    fingerprints: cells.Fingerprints
    workers: Workers
    progress: Progress
    computed: int = 0

    def run(self) -> Findings:
        """Return every cell's result, after tuning if the grid asks for it."""
        grid = self.grid
        base = grid.base.model_copy(update={"seed": 0})
        # By itself, so that the time to encode the articles is in no estimate for the others.
        [floor] = self._results([Cell("floor", base)], "Scoring the floor").values()
        if floor.error:
            raise InputError(floor.error)
        rows = self._tuned(grid.rows()) if grid.tune else grid.rows()
        checks = []
        if grid.audit_trials and math.isfinite(base.epsilon):
            checks = [Cell("exposure", base)]
            for way in dict.fromkeys([base.aggregation, *(row.config.aggregation for row in rows)]):
                audited = base.model_copy(update={"aggregation": way})
                checks.append(Cell("audit", audited, grid.audit_trials))
        runs = {row: self._cells(row, row.is_typical(base.epsilon)) for row in rows}
        results = self._results([*checks, *chain.from_iterable(runs.values())], "Runs")
        audits = [results[cell] for cell in checks[1:]]
        exposure = results[checks[0]] if checks else None
        by_row = {row: [results[cell] for cell in each] for row, each in runs.items()}
        return Findings(floor, by_row, audits, exposure)

    def _tuned(self, rows: list[Row]) -> list[Row]:
        """Give each row the options that score best on the last training day."""
        trials = {
            candidate: self._cells(candidate.with_options(holdout=True))
            for row in rows
            for candidate in self.grid.candidates(row)
        }
        results = self._results([cell for each in trials.values() for cell in each], "Tuning")

        def merit(candidate: Row) -> float:
            seeds = [results[cell] for cell in trials[candidate]]
            return fmean(0 if each.error else each.facts["static"]["auc"] for each in seeds)

        return [max(self.grid.candidates(row), key=merit) for row in rows]

    def _cells(self, row: Row, with_curve: bool = False) -> list[Cell]:
        """Return a cell for each seed. Scoring takes time, so only the first has a curve."""
        configs = (row.config.model_copy(update={"seed": seed}) for seed in range(self.grid.seeds))
        return [
            Cell("run", config, row.readers, with_curve and not config.seed) for config in configs
        ]

    def _results(self, wanted: Iterable[Cell], label: str) -> dict[Cell, Result]:
        """A failed cell is not kept, and so is tried again the next time."""
        results = {}
        missing = {}
        for cell in wanted:
            try:
                key = self.fingerprints.key(cell)
            except (InputError, ImportError, OSError) as error:
                results[cell] = failure(error)
                continue
            if found := cells.load(self.folder, key):
                results[cell] = found
            else:
                missing[key] = cell
        finishing = self.workers(missing)
        for _ in self.progress(range(len(missing)), label) if missing else ():
            key, result = next(finishing)
            if not result.error:
                cells.save(self.folder, key, result)
            results[missing[key]] = result
            self.computed += 1
        return results
