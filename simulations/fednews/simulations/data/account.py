"""What was done with a file in reading it, so that nothing is guessed or left out in silence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

# A "bad" row cannot be read. An "anonymous" one has no reader. An "unneeded" one is in order, but
# is of no use, like a repeat or a view of the front page.
Kind = Literal["bad", "anonymous", "unneeded"]
MAX_NAMED = 12
DRAWN_NEGATIVES = "clicks only, so they are drawn from what was in circulation"


@dataclass
class LeftOut:
    """The rows that were left out for one reason."""

    rows: int
    example: str  # the first one's line, and what is wrong with it
    kind: Kind


@dataclass
class Account:
    """The files of one table, which of its columns were used, and which rows were not."""

    files: list[str]
    rows: int = 0
    columns: dict[str, str] = field(default_factory=dict)  # the file's name for each role
    unused_columns: list[str] = field(default_factory=list)
    unused_files: list[str] = field(default_factory=list)
    left_out: dict[str, LeftOut] = field(default_factory=dict)  # by their reason
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Return the account that `dataclasses.asdict` turned into plain values."""
        left_out = {reason: LeftOut(**each) for reason, each in saved["left_out"].items()}
        return replace(cls(**saved), left_out=left_out)

    def note(self, text: str) -> None:
        """Add a remark, once."""
        if text not in self.notes:
            self.notes.append(text)

    def count(self, kind: Kind) -> int:
        """Return how many rows of this kind were left out."""
        return sum(each.rows for each in self.left_out.values() if each.kind == kind)

    def lines(self) -> Iterator[str]:
        """Yield the account in words."""
        rows = f": {counted(self.rows, 'row')}" if self.rows else ""
        yield f"Read {listed(self.files)}{rows}"
        if self.columns:
            yield "  columns: " + ", ".join(f"{role} = {c}" for role, c in self.columns.items())
        if self.unused_columns:
            yield f"  unused columns: {listed(self.unused_columns, most=60)}"
        if self.unused_files:
            yield f"  unused files: {listed(self.unused_files)}"
        for each in self.left_out.values():
            such_as = ", such as" if each.rows > 1 else ":"
            yield f"  left out {counted(each.rows, 'row')}{such_as} {each.example}"
        for note in self.notes:
            yield f"  {note}"


def listed(names: Iterable[str], most: int = MAX_NAMED) -> str:
    """Join names, of which there may be thousands, and which may hold a terminal's controls."""
    shown = [name if name.isprintable() else repr(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, like "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
