"""What an encoder's frozen layers made of each text, kept on disk."""

import logging
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from fednews.shared.storage.cache import cache_folder

FORMAT = 2
_TABLE = """CREATE TABLE IF NOT EXISTS encodings (
    text TEXT PRIMARY KEY, width INTEGER, is_readable INTEGER, checksum INTEGER, rows BLOB)"""
log = logging.getLogger("fednews")


class Encoding(NamedTuple):
    """One text, after the frozen layers."""

    rows: bytes  # float32 [rows, width]
    width: int
    is_readable: bool  # whether the tokenizer knew most of the text

    @property
    def checksum(self) -> int:
        """A check of all fields, because SQLite does not notice damage inside a value."""
        start = 2 * self.width + (1 if self.is_readable else 0)
        return zlib.crc32(self.rows, start)


class EncodingCache:
    """Texts' encodings, in one SQLite file for each `key`.

    Runs can share it, and an interrupted one loses little. A cache only saves time, so no failure
    of it ends a run. A damaged file is replaced, and one that cannot be written is left as it is.
    """

    def __init__(self, key: str) -> None:
        self._path = cache_folder() / f"encodings-{FORMAT}-{key}.db"
        self._is_writable = True

    def get(self, texts: Iterable[str]) -> dict[str, Encoding]:
        """Return the encodings of those texts that the cache holds undamaged."""
        query = "SELECT rows, width, is_readable, checksum FROM encodings WHERE text = ?"
        found = {}
        try:
            with self._transaction() as db:
                for text in texts:
                    if row := db.execute(query, (text,)).fetchone():
                        *fields, checksum = row
                        encoding = Encoding(*fields)
                        if encoding.checksum == checksum:
                            found[text] = encoding
        except (sqlite3.OperationalError, OSError):
            pass  # `put` will meet the same trouble, and report it
        except (sqlite3.DatabaseError, TypeError):
            with suppress(OSError):
                self._path.unlink()
        return found

    def put(self, encodings: Mapping[str, Encoding]) -> None:
        """Keep these encodings, if the disk allows it."""
        if not self._is_writable:
            return
        rows = [
            (text, each.width, each.is_readable, each.checksum, each.rows)
            for text, each in encodings.items()
        ]
        try:
            with self._transaction() as db:
                db.executemany("REPLACE INTO encodings VALUES (?, ?, ?, ?, ?)", rows)
        except (sqlite3.DatabaseError, OSError) as error:
            self._is_writable = False
            log.warning("The cache %s cannot be written (%s). Going on without", self._path, error)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
            db.execute(_TABLE)
            db.execute("BEGIN")
            yield db


def forget_texts(texts: Iterable[str]) -> None:
    """Drop these texts from every encoder's cache, so that a server's does not grow for ever."""
    rows = [[text] for text in texts]
    if not rows:
        return
    for path in cache_folder().glob(f"encodings-{FORMAT}-*.db"):
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as db, db:
            db.executemany("DELETE FROM encodings WHERE text = ?", rows)
