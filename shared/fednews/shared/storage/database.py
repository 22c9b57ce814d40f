"""An SQLite file with a format version, which only its owner may read."""

import os
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fednews.shared.errors import InputError, StorageError


@dataclass(frozen=True)
class Database:
    """An SQLite file that is used one transaction at a time.

    Each transaction has its own connection, so threads and processes may share the file.
    """

    path: Path
    kind: str  # for messages

    def prepare(self, formats: Mapping[int, Sequence[str]], application_id: int = 0) -> None:
        """Create the tables, or bring older ones up to date, wholly or not at all.

        The lowest of `formats` has the statements that make it from nothing. Each later one has
        those that make it from the format before.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Only if it is new: closing a file would drop the locks that other threads hold on it.
        if not self.path.exists():
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        with self.reading() as db:
            found = self._format(db, formats.keys(), application_id)
        if found < max(formats):
            self._upgrade(formats, application_id)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o600)

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """Return a transaction that sees one consistent state of the file."""
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """Return a transaction that commits if its block succeeds, and else changes nothing.

        A second writer waits, and then sees this one's work, which is on disk by then.
        """
        return self._transaction(
            "PRAGMA synchronous = EXTRA",
            "PRAGMA fullfsync = ON",
            "PRAGMA secure_delete = ON",
            "PRAGMA foreign_keys = ON",
            "BEGIN IMMEDIATE",
        )

    def _upgrade(self, formats: Mapping[int, Sequence[str]], application_id: int) -> None:
        with self.writing() as db:
            # Read again, because another process may have got there first.
            found = self._format(db, formats.keys(), application_id)
            missing = [version for version in sorted(formats) if version > found]
            for version in missing:
                for statement in formats[version]:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {max(formats)}")
            db.execute(f"PRAGMA application_id = {application_id}")

    @contextmanager
    def _transaction(self, *opening: str) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode=rw"  # never creates an empty one
        try:
            with closing(sqlite3.connect(address, timeout=60, uri=True)) as db, db:
                for statement in opening:
                    db.execute(statement)
                yield db
        except sqlite3.DatabaseError as error:
            raise StorageError(f"the {self.kind} {self.path} cannot be used: {error}") from error

    def _format(self, db: sqlite3.Connection, known: Collection[int], application_id: int) -> int:
        """Return the file's format version, or 0 if it is empty. Refuse one that is not ours."""
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return 0
        [found] = db.execute("PRAGMA user_version").fetchone()
        if found < 1 or db.execute("PRAGMA application_id").fetchone() != (application_id,):
            raise InputError(f"{self.path} is another program's database, not a {self.kind}")
        if found > max(known):
            raise InputError(f"{self.path} has format {found}; upgrade fednews")
        if found not in known:
            raise InputError(f"{self.path} has format {found}, which no release of fednews wrote")
        return int(found)
