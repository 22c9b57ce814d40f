"""A finished run on disk: run.json, config.toml, weights.safetensors, and any history.csv."""

import json
import os
from pathlib import Path
from typing import Any

from fednews.server.config.presets import DEFAULT_MODEL
from fednews.server.recommending.recommender import WEIGHTS, Recommender
from fednews.shared.configuration.options import read_toml
from fednews.shared.configuration.plugins import is_address
from fednews.shared.errors import InputError
from fednews.shared.storage.atomic import atomic_folder, is_vacant
from fednews.simulations.config import Config
from fednews.simulations.methods.central import Central
from fednews.simulations.results import RunReport
from fednews.simulations.training.history import Row, as_csv

FORMAT = 2
REPORT = "run.json"
CONFIG = "config.toml"
HISTORY = "history.csv"


def unfinished(folder: Path) -> Path:
    """Return where the run's checkpoint is, until the run is whole."""
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.unfinished")


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that the run could not be written to, before it is trained."""
    parent = next((path for path in folder.resolve().parents if path.exists()), folder)
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"cannot write {folder}: {parent} is not a writable folder")
    if is_vacant(folder):
        return
    if not (folder / REPORT).is_file():
        raise InputError(f"{folder} exists and is not a run; name a new folder")
    if not overwrite:
        raise InputError(f"{folder} already holds a run; name a new folder, or set overwrite")
    own = {REPORT, CONFIG, WEIGHTS, HISTORY}
    if others := sorted({path.name for path in folder.iterdir()} - own):
        raise InputError(f"overwriting {folder} would delete {others[0]}; move that away first")


def read_report(folder: Path) -> dict[str, Any]:
    """Return a run's run.json."""
    path = folder / REPORT
    try:
        report: dict[str, Any] = json.loads(path.read_bytes())
        found = report["format"]
        report["data"]  # every format has it
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by fednews") from error
    if found not in range(1, FORMAT + 1):
        raise InputError(f"{path} has format {found}; upgrade fednews")
    return report


def read_config(folder: Path) -> Config:
    """Return a run's options. A run's files never choose code to run.

    So built-in ones stand in for a method or a model of the user's own, which would be loaded for
    their presets. Scoring needs only the other options.
    """
    options = read_toml(folder / CONFIG)
    if is_address(str(options.get("model"))):
        options["model"] = DEFAULT_MODEL
    if is_address(str(options.get("method"))):
        options |= {"method": Central.name, "method_options": "", "trending_share": 0.0}
    return Config.resolve(**options)


def write_run(
    folder: Path,
    report: RunReport,
    config: Config,
    recommender: Recommender,
    overwrite: bool,
    history: list[Row],
) -> None:
    """Write the run's files, so that they appear together or not at all."""
    check_destination(folder, overwrite)
    with atomic_folder(folder, replace=overwrite) as draft:
        (draft / REPORT).write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
        (draft / CONFIG).write_text(config.to_toml(), "utf-8")
        if history:
            (draft / HISTORY).write_text(as_csv(history))
        provenance = {
            "data": report["data"],
            "method": report["method"],
            "privacy": report["privacy"],
            "seeded": report["seeded"],
        }
        recommender.save(draft / WEIGHTS, provenance)
