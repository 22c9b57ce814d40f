"""The categories and articles that a reader does not want to see. They never leave the store."""

import sqlite3
from typing import Literal, NamedTuple

from fednews.shared.gateway.ranking import plain_headline


class Blocked(NamedTuple):
    """What a reader has blocked, in the order in which they did so."""

    categories: list[str]  # in lower case
    articles: list[str]  # their ids


class Block(NamedTuple):
    """One blocked category or article."""

    kind: Literal["category", "article"]
    name: str

    @classmethod
    def of_category(cls, category: str) -> "Block":
        """Return the block of a category, however that is spelled."""
        return cls("category", plain_headline(category))


def add(db: sqlite3.Connection, blocks: list[Block]) -> None:
    """Store these blocks. One that is there already stays as it is."""
    db.executemany("INSERT OR IGNORE INTO blocks VALUES (?, ?)", blocks)


def remove(db: sqlite3.Connection, blocks: list[Block]) -> None:
    """Lift those of these blocks that are stored."""
    db.executemany("DELETE FROM blocks WHERE kind = ? AND name = ?", blocks)


def stored(db: sqlite3.Connection) -> Blocked:
    """Return all that is blocked."""
    rows = db.execute("SELECT kind, name FROM blocks ORDER BY rowid").fetchall()
    return Blocked(
        categories=[name for kind, name in rows if kind == "category"],
        articles=[name for kind, name in rows if kind == "article"],
    )
