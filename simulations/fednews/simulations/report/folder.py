"""`fednews benchmark`: from a data folder to a report's folder."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fednews.shared.configuration.plugins import forget_changed
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.shared.storage.atomic import atomic_file, is_vacant
from fednews.simulations.benchmark.cells import Fingerprints
from fednews.simulations.benchmark.grid import Grid
from fednews.simulations.benchmark.study import Study
from fednews.simulations.benchmark.sweep import Sweep
from fednews.simulations.benchmark.workers import workers
from fednews.simulations.cli.display import part_text
from fednews.simulations.report.page import compose
from fednews.simulations.results import BenchmarkSummary

FIGURES = ("epsilon", "replay", "population", "bytes", "rounds", "total_bytes")


def benchmark(
    data: Path | str,
    out: Path | str,
    grid: Grid | None = None,
    *,
    ray_address: str | None = None,
    progress: Progress = silent,
) -> BenchmarkSummary:
    """Write the report `out`, and return its answers. Cells that it already holds are kept."""
    data = Path(data)
    out = Path(out)
    grid = grid or Grid.load()
    if not (is_vacant(out) or (out / "cells").is_dir()):
        raise InputError(f"{out} exists and is not a report; name a new folder")
    grid.refuse_unread()
    forget_changed()
    study = Study(data, grid.base, progress)
    dataset = study.dataset(grid.base.holdout)
    fingerprints = Fingerprints(dataset)
    if grid.tune and study.dataset(True).holdout_is_scored:
        raise InputError(f"{data} has no dev split, so for tuning give its train split as the data")
    words = ["fednews", "benchmark", "--data", str(data), "--out", str(out)]
    origin: dict[str, Any] = {
        "data_fingerprint": fingerprints.data,
        "code_fingerprint": fingerprints.code,
        "training": dataset.training.counts(),
        "scored": dataset.scored,
        "trained_on": part_text(asdict(dataset.training_part)),
        "scored_on": part_text(asdict(dataset.scoring_part)),
        "drawn_negatives": dataset.scoring.drawn_negatives,
        "command": shlex.join([*words, "--config", str(out / "grid.toml")]),
    }
    (out / "cells").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / "cells" / "lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another process is writing {out}") from error
    with lock:
        with workers(study, data, ray_address) as compute:
            sweep = Sweep(grid, out / "cells", fingerprints, compute, progress)
            findings = sweep.run()
        files, summary = compose(grid, findings, origin)
        for name, content in files.items():
            with atomic_file(out / name) as draft:
                draft.write_bytes(content)
        earlier = {f"figures/{name}.{kind}" for name in FIGURES for kind in ("svg", "pdf")}
        for name in earlier - files.keys():
            (out / name).unlink(missing_ok=True)
    return {
        "answers": summary["answers"],
        "audit": summary["audit"],
        "failed_cells": summary["failed_cells"],
        "trained_on": origin["trained_on"],
        "scored_on": origin["scored_on"],
        "computed_cells": sweep.computed,
        "page": str(out / "index.html"),
    }
