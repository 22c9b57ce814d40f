"""An SQLite file with a format version, which only its owner may read."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fednews.shared.errors import InputError, StorageError


@dataclass(frozen=True)
class Database:
    """Each transaction has its own connection, so threads and processes may share the file."""

    path: Path
    kind: str  # for messages

    def prepare(self, schema: Sequence[str], version: int, application_id: int = 0) -> None:
        """Create the tables, or check that the file is of this kind and format."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Only if it is new: closing a file would drop the locks that other threads hold on it.
        if not self.path.exists():
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        with self.reading() as db:
            is_new = _is_empty(db)
        with self.writing() if is_new else self.reading() as db:
            if _is_empty(db):
                marks = [
                    f"PRAGMA user_version = {version}",
                    f"PRAGMA application_id = {application_id}",
                ]
                for statement in [*schema, *marks]:
                    db.execute(statement)
            [found] = db.execute("PRAGMA user_version").fetchone()
            if not found or db.execute("PRAGMA application_id").fetchone() != (application_id,):
                raise InputError(f"{self.path} is another program's database, not a {self.kind}")
            if found != version:
                raise InputError(f"{self.path} has format {found}; upgrade fednews")
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o600)

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """A second writer waits, and then sees this one's work, which is on disk by then."""
        return self._transaction(
            "PRAGMA synchronous = EXTRA",
            "PRAGMA fullfsync = ON",
            "PRAGMA secure_delete = ON",
            "PRAGMA foreign_keys = ON",
            "BEGIN IMMEDIATE",
        )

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


def _is_empty(db: sqlite3.Connection) -> bool:
    return not db.execute("SELECT 1 FROM sqlite_master").fetchone()
