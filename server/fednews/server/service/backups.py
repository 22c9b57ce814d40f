"""Backups of a server's state folder, which may be made while it serves.

A backup is one zip file: the database as of one moment, with the models and public files that it
names. It has no shares and no task, so nothing can be summed or released again from it.
"""

import json
import sqlite3
import tempfile
import zipfile
import zlib
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from fednews.server.service.state import State
from fednews.server.service.versions import Version
from fednews.shared.configuration.arguments import switch
from fednews.shared.errors import InputError
from fednews.shared.storage.atomic import atomic_file, atomic_folder, require_vacant

FORMAT = 1
DESCRIPTION = "backup.json"
_DATABASE = "state.db"


def back_up(folder: Path | str, out: Path | str, *, overwrite: bool = False) -> Path:
    """Write a backup that only its owner may read, whole or not at all, and return its path.

    If `out` is a folder, the backup goes into it, and is named by the time.
    """
    state = State.open(folder)
    now = datetime.now(UTC)
    path = Path(out)
    if path.is_dir():
        path /= f"fednews-{now:%Y%m%dT%H%M%SZ}.zip"
    if path.resolve().is_relative_to(state.folder.resolve()):
        raise InputError(f"{path} is inside the state folder; a backup belongs elsewhere")
    if path.exists() and not switch("overwrite", overwrite):
        raise InputError(f"{path} already exists; name a new file, or set overwrite")
    with atomic_file(path) as draft, tempfile.TemporaryDirectory(dir=draft.parent) as scratch:
        snapshot = Path(scratch) / _DATABASE
        with state.database.reading() as db, closing(sqlite3.connect(snapshot)) as copy:
            db.backup(copy)  # in one step, during which writers wait
        draft.touch(mode=0o600)
        with zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
            description = {"format": FORMAT, "made": now.isoformat(timespec="seconds")}
            archive.writestr(DESCRIPTION, json.dumps(description))
            archive.write(snapshot, _DATABASE, zipfile.ZIP_DEFLATED, compresslevel=1)
            with closing(sqlite3.connect(snapshot)) as copy:
                _add_models(archive, state, copy)
                _add_public_files(archive, state, copy)
    return path


def restore(backup: Path | str, folder: Path | str) -> datetime:
    """Make a new state folder from a backup, whole or not at all. Return when that was made."""
    folder = Path(folder)
    require_vacant(folder)
    try:
        with zipfile.ZipFile(backup) as archive:
            made = _time_of(archive, backup)
            with atomic_folder(folder) as draft:
                names = [name for name in archive.namelist() if name != DESCRIPTION]
                (draft / _DATABASE).touch(mode=0o600)
                archive.extractall(draft, names)  # which checks each file's CRC
                State.open(draft)  # refuses a database of a later release
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{backup} is damaged, or is not a backup: {error}") from error
    return made


def _add_models(archive: zipfile.ZipFile, state: State, db: sqlite3.Connection) -> None:
    """Add each version's folder. It is written before its row, and never changes after that."""
    current = Version.current(db)
    needed = {current.number, current.base} if current else set()
    for [number] in db.execute("SELECT number FROM versions").fetchall():
        paths = [path for path in state.model(number).rglob("*") if path.is_file()]
        added = [_add(archive, state, path) for path in paths]
        if number in needed and not (added and all(added)):
            raise InputError(f"{state.model(number)} is missing, and the current model needs it")


def _add_public_files(archive: zipfile.ZipFile, state: State, db: sqlite3.Connection) -> None:
    """Add the public files. One that is missing is made again when the server starts."""
    for [name] in db.execute("SELECT DISTINCT name FROM files").fetchall():
        _add(archive, state, state.file(name))


def _add(archive: zipfile.ZipFile, state: State, path: Path) -> bool:
    """Add a file, and return whether it was there. The server deletes old ones as it runs."""
    try:
        archive.write(path, path.relative_to(state.folder))
    except FileNotFoundError:
        return False
    return True


def _time_of(archive: zipfile.ZipFile, backup: Path | str) -> datetime:
    """Return when a backup was made, or refuse it if this release cannot read it."""
    try:
        description = json.loads(archive.read(DESCRIPTION))
        is_later = description["format"] > FORMAT
        if not is_later:
            archive.getinfo(_DATABASE)
            return datetime.fromisoformat(description["made"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{backup} is not a backup that `fednews backup` wrote") from error
    raise InputError(f"{backup} has format {description['format']}; upgrade fednews")
