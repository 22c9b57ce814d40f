"""Large logs, kept as parsed arrays for a user who asks. Only their owner may read them."""

import hashlib
import inspect
import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fednews.shared.catalogue import Articles
from fednews.shared.configuration.decoding import encoding_of
from fednews.shared.protocol.trending import article_keys
from fednews.shared.storage.atomic import atomic_file
from fednews.shared.storage.cache import cache_folder
from fednews.shared.vector_file import read_vectors
from fednews.simulations.data import files
from fednews.simulations.data.account import Account
from fednews.simulations.data.files import Place
from fednews.simulations.log import Log, Ragged
from fednews.simulations.mind import read_split

MIN_BYTES = 50 * 10**6  # less is parsed in about a second
FOLDER = "logs-on-request"
_DAMAGED = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
# One name from each module outside this folder whose code decides what a log is read as.
_ALSO_RUN: list[Any] = [Log, read_split, Articles, encoding_of, article_keys, read_vectors]


def cached(place: Place, terms: object, articles: Articles, read: Callable[[], Log]) -> Log:
    """Return a split's log from the cache, or else `read` it and, if it is large, keep a copy.

    A split has one entry, which lasts until its files, `terms` or the code that reads them changes.
    """
    source = files.on_disk(place).resolve()
    paths = [
        source,
        *files.shared_articles(source),
        *sorted(source.rglob("*")),
    ]
    stats = [path.stat() for path in paths if path.is_file()]
    if sum(stat.st_size for stat in stats) < MIN_BYTES:
        return read()
    marks = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in stats]
    key = _digest((terms, marks, _reading_code(), articles.ids))
    inside_zip = getattr(place, "at", "")
    entry = cache_folder() / FOLDER / f"{_digest((source, inside_zip))}.npz"
    with suppress(*_DAMAGED), np.load(entry, allow_pickle=False) as saved:
        if str(saved["key"]) == key:
            return _load(saved, articles)
    log = read()
    with suppress(OSError):  # a full disk costs only the next run's time
        _save(entry, log, key=key, source=source)
    return log


def _reading_code() -> list[bytes]:
    """Return the source of every module that decides what a log is read as."""
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    paths += [Path(inspect.getfile(each)) for each in _ALSO_RUN]
    return [path.read_bytes() for path in paths]


def _load(saved: Any, articles: Articles) -> Log:
    return Log(
        articles=articles,
        reader_ids=json.loads(saved["reader_ids"].tobytes()),
        impression_ids=saved["impression_ids"],
        reader=saved["reader"],
        time=saved["time"],
        history=Ragged(saved["history"], saved["history_lengths"]),
        candidates=Ragged(saved["candidates"], saved["candidates_lengths"]),
        clicked=saved.get("clicked"),
        drawn_negatives=bool(saved["drawn_negatives"]),
        publication_times=saved.get("publication_times"),
        accounts=tuple(map(Account.from_json, json.loads(str(saved["accounts"])))),
    )


def _save(entry: Path, log: Log, key: str, source: Path) -> None:
    fields: dict[str, Any] = {
        "key": key,
        "source": str(source),
        "reader_ids": np.frombuffer(json.dumps(log.reader_ids).encode(), np.uint8),
        "impression_ids": log.impression_ids,
        "reader": log.reader,
        "time": log.time,
        "history": log.history.values,
        "history_lengths": log.history.lengths,
        "candidates": log.candidates.values,
        "candidates_lengths": log.candidates.lengths,
        "clicked": log.clicked,
        "drawn_negatives": log.drawn_negatives,
        "publication_times": log.publication_times,
        "accounts": json.dumps([asdict(each) for each in log.accounts]),
    }
    present = {name: value for name, value in fields.items() if value is not None}
    entry.parent.mkdir(0o700, parents=True, exist_ok=True)
    with atomic_file(entry) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, **present)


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
