"""A finished run on disk: run.json, config.toml and weights.safetensors."""

import json
import os
from pathlib import Path
from typing import Any

from fednews.server.recommending.recommender import WEIGHTS, Recommender
from fednews.shared.errors import InputError
from fednews.shared.storage.atomic import atomic_folder, is_vacant
from fednews.simulations.config import Config

FORMAT = 2
REPORT, CONFIG = "run.json", "config.toml"


def unfinished(folder: Path) -> Path:
    """Return where the run's checkpoint is, until the run is whole."""
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.unfinished")


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse now, not after training."""
    parent = next((path for path in folder.resolve().parents if path.exists()), folder)
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"cannot write {folder}: {parent} is not a writable folder")
    if is_vacant(folder):
        return
    if not (folder / REPORT).is_file():
        raise InputError(f"{folder} exists and is not a run; name a new folder")
    if not overwrite:
        raise InputError(f"{folder} already holds a run; name a new folder, or set overwrite")
    if others := sorted({path.name for path in folder.iterdir()} - {REPORT, CONFIG, WEIGHTS}):
        raise InputError(f"overwriting {folder} would delete {others[0]}; move that away first")


def read_report(folder: Path) -> dict[str, Any]:
    """Return a run's run.json."""
    path = folder / REPORT
    try:
        report: dict[str, Any] = json.loads(path.read_bytes())
        found, _ = report["format"], report["data"]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by fednews") from error
    if found not in range(1, FORMAT + 1):
        raise InputError(f"{path} has format {found}; upgrade fednews")
    return report


def write_run(
    folder: Path, report: dict[str, Any], config: Config, recommender: Recommender, overwrite: bool
) -> None:
    check_destination(folder, overwrite)
    with atomic_folder(folder, replace=overwrite) as draft:
        (draft / REPORT).write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
        (draft / CONFIG).write_text(config.to_toml(), "utf-8")
        provenance = {name: report[name] for name in ("data", "method", "privacy", "seeded")}
        recommender.save(draft / WEIGHTS, provenance)
