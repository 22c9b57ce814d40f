"""Large logs, kept as parsed arrays for a user who asks. Only their owner may read them."""

import hashlib
import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from fednews.shared.catalogue import Articles
from fednews.shared.storage.atomic import atomic_file
from fednews.shared.storage.cache import cache_folder
from fednews.simulations.data import files
from fednews.simulations.data.account import Account
from fednews.simulations.data.files import Place
from fednews.simulations.log import Log, Ragged

MIN_BYTES = 50 * 10**6  # less is parsed in about a second
FOLDER = "logs-on-request"
_PLAIN = ("impression_ids", "reader", "time")
_RAGGED = ("history", "candidates")
_DAMAGED = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


def cached(place: Place, terms: object, articles: Articles, read: Callable[[], Log]) -> Log:
    """A split has one entry, which lasts until any of its files, `terms` or this code changes."""
    source = files.on_disk(place).resolve()
    paths = [
        source,
        *files.on_disk(files.above(place)).glob("[aA]rticles*"),
        *sorted(source.rglob("*")),
    ]
    stats = [path.stat() for path in paths if path.is_file()]
    if sum(stat.st_size for stat in stats) < MIN_BYTES:
        return read()
    here = Path(__file__).parent
    code = [path.read_bytes() for path in [*sorted(here.rglob("*.py")), here.parent / "mind.py"]]
    marks = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in stats]
    key = _digest((terms, marks, code, articles.ids))
    entry = cache_folder() / FOLDER / f"{_digest((source, getattr(place, 'at', '')))}.npz"
    with suppress(*_DAMAGED), np.load(entry, allow_pickle=False) as saved:
        if str(saved["key"]) == key:
            return Log(
                articles,
                json.loads(saved["reader_ids"].tobytes()),
                **{name: saved[name] for name in _PLAIN},
                **{name: Ragged(saved[name], saved[f"{name}_lengths"]) for name in _RAGGED},  # type: ignore[arg-type]
                clicked=saved.get("clicked"),
                drawn_negatives=bool(saved["drawn_negatives"]),
                publication_times=saved.get("publication_times"),
                accounts=tuple(map(Account.from_json, json.loads(str(saved["accounts"])))),
            )
    log = read()
    with suppress(OSError):  # a full disk costs only the next run's time
        _save(entry, log, key=key, source=str(source))
    return log


def _save(entry: Path, log: Log, **notes: str) -> None:
    fields = (*_PLAIN, "clicked", "drawn_negatives", "publication_times")
    arrays = {name: getattr(log, name) for name in fields} | notes
    arrays["accounts"] = json.dumps([asdict(each) for each in log.accounts])
    for name in _RAGGED:
        ragged = getattr(log, name)
        arrays |= {name: ragged.values, f"{name}_lengths": ragged.lengths}
    arrays["reader_ids"] = np.frombuffer(json.dumps(log.reader_ids).encode(), np.uint8)
    entry.parent.mkdir(0o700, parents=True, exist_ok=True)
    with atomic_file(entry) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, **{n: a for n, a in arrays.items() if a is not None})


def forget_unwanted() -> None:
    """Remove the copies whose log has been deleted, and those that 0.3.0 made unasked."""
    for entry in (cache_folder() / "logs").glob(f"*{'[0-9a-f]' * 32}.npz*"):
        with suppress(OSError):
            entry.unlink()
    for entry in (cache_folder() / FOLDER).glob("[!.]*.npz"):
        with suppress(*_DAMAGED):
            with np.load(entry, allow_pickle=False) as saved:
                source = Path(str(saved["source"]))
            if not source.exists():
                entry.unlink()


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
