"""What an encoder's frozen layers made of each text, kept on disk."""

import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from fednews.shared.errors import InputError

FORMAT = 1


def cache_folder() -> Path:
    """Return the folder for all that can be computed again. It is safe to delete."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fednews"
    return Path(os.environ.get("FEDNEWS_CACHE") or default)


class EncodingCache:
    """One SQLite file for each `key`, so runs can share it and an interrupted one loses little."""

    def __init__(self, key: str) -> None:
        path = cache_folder() / f"encodings-{FORMAT}-{key}.db"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._db = sqlite3.connect(path, timeout=60)
            self._db.execute("CREATE TABLE IF NOT EXISTS states (text TEXT PRIMARY KEY, data BLOB)")
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: {error}. It is a cache, and safe to delete") from error

    def get(self, texts: Iterable[str]) -> dict[str, bytes]:
        query = "SELECT data FROM states WHERE text = ?"
        with self._db:
            self._db.execute("BEGIN")
            rows = ((text, self._db.execute(query, (text,)).fetchone()) for text in texts)
            return {text: row[0] for text, row in rows if row}

    def put(self, states: dict[str, bytes]) -> None:
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO states VALUES (?, ?)", states.items())

    def close(self) -> None:
        self._db.close()
