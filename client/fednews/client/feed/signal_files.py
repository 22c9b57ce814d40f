"""The two small files that the notice names beside the catalogue: trends, and the editors'."""

import sqlite3
from collections.abc import Callable
from typing import Generic, Literal, TypeVar

from fednews.client.federation.connection import Connection
from fednews.shared.storage.database import Database

Parsed = TypeVar("Parsed")


class SignalFile(Generic[Parsed]):
    """One such file in the store, which is parsed again only when it has changed.

    Its content is in the table called `kind`, and its name in the device's column of that name.
    """

    def __init__(
        self, kind: Literal["trends", "editorial"], parse: Callable[[bytes], Parsed]
    ) -> None:
        self._kind = kind
        self._parse = parse
        self._last = b"", parse(b"")  # one value, as other threads may read it

    def follow(self, store: Database, connection: Connection, name: bytes) -> None:
        """Fetch and store the file of this name, unless the store has it. No name is no file."""
        with store.reading() as db:
            if name == self._stored_name(db):
                return
        content = connection.fetch([name])[name] if name else b""
        self._parse(content)  # refuses a malformed one
        with store.writing() as db:
            db.execute(f"UPDATE {self._kind} SET content = ?", (content,))
            db.execute(f"UPDATE device SET {self._kind} = ?", (name,))

    def read(self, db: sqlite3.Connection) -> Parsed:
        """Return the file that the store now holds."""
        name = self._stored_name(db)
        parsed_name, parsed = self._last
        if name != parsed_name:
            [content] = db.execute(f"SELECT content FROM {self._kind}").fetchone()
            parsed = self._parse(content)
            self._last = name, parsed
        return parsed

    def _stored_name(self, db: sqlite3.Connection) -> bytes:
        [name] = db.execute(f"SELECT {self._kind} FROM device").fetchone()
        return bytes(name)
