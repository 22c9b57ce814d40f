"""Weights, optimiser state and privacy spending, kept together in one file."""

import json
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from fednews.server.recommending.weights_file import read_weights, write_weights
from fednews.shared.errors import InputError
from fednews.shared.storage.atomic import atomic_file

_FILE_NAME = "checkpoint.safetensors"
_SECONDS_BETWEEN_SAVES = 60  # unless a save is needed at once


@dataclass
class Tally:
    """The counts of what a run has done so far.

    A round is charged when it starts, because from then on its sum may be seen.
    """

    charged: int = 0  # rounds
    completed: int = 0  # rounds
    updates: int = 0
    seconds: float = 0.0
    refusal: str | None = None  # why devices would not go on
    history: list[dict[str, Any]] = field(default_factory=list)  # the rows of a learning curve


class RunState(ABC):
    """How far a run has come: its `tally`, and the `tensors` to resume from, if there are any."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.tensors: dict[str, Tensor] = {}

    @abstractmethod
    def save(self, tensors: dict[str, Tensor], now: bool = True) -> None:
        """Keep the tally and these tensors. Unless `now`, the save may be skipped."""

    @abstractmethod
    def discard(self) -> None:
        """Forget the run, which has ended with nothing to go on from."""


class NoCheckpoint(RunState):
    """A state in memory alone, for a seeded run that simply starts again if it is cut short."""

    def save(self, tensors: dict[str, Tensor], now: bool = True) -> None:
        """Keep nothing."""

    def discard(self) -> None:
        """Do nothing, because nothing was kept."""


class Checkpoint(RunState):
    """A run's state, kept in a file.

    It starts as whatever an interrupted run with the same `terms` left. A file with other terms
    is an error, unless `discard_other`.
    """

    def __init__(self, folder: Path, terms: dict[str, Any], discard_other: bool) -> None:
        super().__init__()
        self._path = folder / _FILE_NAME
        self._terms = json.loads(json.dumps(terms))  # as they will be read back
        self._last_saved = time.monotonic()
        if not self._path.exists():
            return
        description, tensors = read_weights(self._path)
        saved = description["terms"]
        changed = [name for name, value in saved.items() if self._terms.get(name) != value]
        if not changed:
            self.tally = Tally(**description["tally"])
            self.tensors = tensors
        elif not discard_other:
            raise InputError(
                f"{folder} holds an unfinished run with another {changed[0]}; "
                f"restore that ({saved[changed[0]]}) to go on, or set overwrite to start again"
            )

    def save(self, tensors: dict[str, Tensor], now: bool = True) -> None:
        """Write the file. Unless `now`, do nothing within a minute of the last time."""
        if not now and time.monotonic() < self._last_saved + _SECONDS_BETWEEN_SAVES:
            return
        self._last_saved = time.monotonic()
        description = {"terms": self._terms, "tally": asdict(self.tally)}
        with atomic_file(self._path) as draft:
            write_weights(draft, description, tensors)

    def discard(self) -> None:
        """Delete the file."""
        self._path.unlink(missing_ok=True)


def saved_terms(folder: Path) -> dict[str, Any]:
    """Return the terms of the interrupted run in this folder. They are empty if there is none."""
    path = folder / _FILE_NAME
    if not path.is_file():
        return {}
    description, _ = read_weights(path)
    return dict(description["terms"])


@contextmanager
def open_checkpoint(
    folder: Path, terms: dict[str, Any], discard_other: bool
) -> Iterator[Checkpoint]:
    """Hold the folder for one process, and remove it when the block succeeds."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in folder.iterdir()]
    others = [name for name in names if not name.startswith((".", "checkpoint."))]
    if others:
        raise InputError(f"{folder} is needed for checkpoints, but holds {others[0]}")
    try:
        lock = FileLock(folder / "checkpoint.lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another process is running in {folder}") from error
    finished = False
    try:
        with lock:
            yield Checkpoint(folder, terms, discard_other)
            finished = True
    finally:
        if finished or not (folder / _FILE_NAME).exists():
            with suppress(OSError):
                shutil.rmtree(folder)
