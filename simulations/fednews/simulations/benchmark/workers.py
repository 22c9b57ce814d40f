"""Where cells are computed: in this process, or on a Ray cluster."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from fednews.shared.errors import InputError
from fednews.simulations.benchmark.cells import Fingerprints
from fednews.simulations.benchmark.study import Cell, Result, Study
from fednews.simulations.data.options import DataOptions

# From cells by their keys to each key and its result, in the order that they finish.
Workers = Callable[[Mapping[str, Cell]], Iterator[tuple[str, Result]]]


def failure(error: Exception) -> Result:
    """Return the result of a cell that failed with this error."""
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return Result(error=f"{kind}{error}"[:500])


def attempt(study: Study, cell: Cell) -> Result:
    """Compute a cell, and return its failure in place of raising it."""
    try:
        return study.compute(cell)
    except Exception as error:  # one cell's failure must not cost the others
        return failure(error)


@contextmanager
def workers(study: Study, data: Path, ray_address: str | None) -> Iterator[Workers]:
    """Yield what computes cells: this process, or the Ray cluster at that address."""
    if ray_address is None:
        yield lambda cells: ((key, attempt(study, cell)) for key, cell in cells.items())
        return
    import ray

    try:
        ray.init(ray_address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"there is no Ray cluster at {ray_address}: {error}") from error
    task: Any = ray.remote(_on_worker)
    has_gpus = ray.cluster_resources().get("GPU", 0) >= 1

    def compute(cells: Mapping[str, Cell]) -> Iterator[tuple[str, Result]]:
        waiting = {}
        for key, cell in cells.items():
            placed = task.options(num_gpus=int(has_gpus and cell.config.device != "cpu"))
            waiting[placed.remote(data.resolve(), key, cell)] = key
        while waiting:
            [done], _ = ray.wait(list(waiting))
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:  # a worker ran out of memory, say
                result = failure(error)
            yield waiting.pop(done), result

    try:
        yield compute
    finally:
        ray.shutdown()


def _on_worker(data: Path, key: str, cell: Cell) -> Result:
    study, fingerprints = _opened(data, cell.config.reading)
    if fingerprints.key(cell) != key:
        return Result(error="a worker has other data, another encoder or other versions")
    return attempt(study, cell)


@lru_cache(1)
def _opened(data: Path, options: DataOptions) -> tuple[Study, Fingerprints]:
    study = Study(data, options)
    return study, Fingerprints(study.dataset(options.holdout))
