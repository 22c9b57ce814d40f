"""Finished cells on disk, each named by a hash of all that it follows from."""

import hashlib
import importlib.util
import json
import zipfile
from collections.abc import Iterable
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np

from fednews.server.hardware import Hardware
from fednews.server.text.given_vectors import open_encoder
from fednews.shared.configuration.plugins import code_fingerprint, is_address
from fednews.shared.storage.atomic import atomic_file
from fednews.simulations.benchmark.study import Cell, Result
from fednews.simulations.data.dataset import Dataset

FORMAT = 1
LIBRARIES = ("torch", "numpy", "transformers", "sentence-transformers", "opacus")


class Fingerprints:
    """Hashes of what cells follow from: of contents, because a file may change where it is."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._file = cache(lambda path: _digest([Path(path)]))
        self._own_code = cache(code_fingerprint)
        self._encoder = cache(
            lambda name: open_encoder(name, 0, Hardware.choose("cpu")).fingerprint
        )

    @cached_property
    def data(self) -> str:
        """The hash of every file of the data."""
        return _digest(self._data.sources)

    @cached_property
    def code(self) -> str:
        """The hash of fednews's source, less what only presents figures and so makes none stale."""
        portions = ("shared", "client", "server", "simulations")
        folders = [_source(f"fednews.{portion}").parent for portion in portions]
        paths = (path for folder in folders for path in sorted(folder.rglob("*.py")))
        return _digest(path for path in paths if path.parent.name not in ("report", "cli"))

    def key(self, cell: Cell) -> str:
        """Return the name under which a cell is stored."""
        config = cell.config.for_catalogue(self._data.train.articles)
        own = [
            name
            for name in (config.method, config.model, config.format, config.strategy)
            if name and is_address(name)
        ]
        terms = [
            *(FORMAT, self.code, [version(name) for name in LIBRARIES], cell.kind, cell.size),
            *(sorted(config.model_dump().items()), self.data, self._encoder(config.encoder)),
            Hardware.choose(config.device, config.precision).precision,
            self._file(config.word_vectors) if config.word_vectors else None,
            [self._own_code(name) for name in own],
            cell.has_curve,
        ]
        return hashlib.sha256(repr(terms).encode()).hexdigest()[:32]


def load(folder: Path, key: str) -> Result | None:
    """Return a stored cell. One that is missing or damaged counts as not done."""
    try:
        with np.load(folder / f"{key}.npz", allow_pickle=False) as file:
            arrays = dict(file)
        return Result(json.loads(str(arrays.pop("facts"))), arrays)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def save(folder: Path, key: str, result: Result) -> None:
    """Store a finished cell."""
    with atomic_file(folder / f"{key}.npz") as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, facts=json.dumps(result.facts), **result.by_reader)


def _source(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    return Path(spec.origin or "") if spec else Path()


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
