"""Text files, read in blocks of bounded size, and what becomes of their bad rows."""

import bisect
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import polars as pl

from fednews.shared.errors import InputError
from fednews.simulations.data.account import Account, Kind, LeftOut, counted
from fednews.simulations.data.files import Place, open_text

MAX_LINE = 1_000_000
HEADER_ROWS = 10  # a title and blank rows may stand above the header
MAX_LEFT_OUT = 0.25
_BLOCK = 12_000_000
_TOO_LONG = f"the line is over {MAX_LINE:,} characters long"


class TextFile:
    """A file that is being read. Its rows carry their `line`, so that messages can name them.

    A bad row is left out and counted, up to the share `max_left_out`. At 0, the first is refused.
    """

    def __init__(self, path: Place, max_left_out: float = MAX_LEFT_OUT) -> None:
        self.path = path
        self.max_left_out = max_left_out
        self.account = Account([path.name])
        self.unit = "line"  # what its rows are called
        self.unended_line: int | None = None  # the last, if no newline follows it
        # A table may go on in more files, whose lines are numbered on from the one before.
        self.later_parts: list[tuple[int, Place]] = []  # each after this many lines

    def lines(self) -> Iterator[pl.DataFrame]:
        """Yield blocks with the columns `line` and `text`, and no blank rows."""
        first = 1
        with open_text(self.path) as text:
            self._note_encoding(text.encoding)
            while block := _next_block(text):
                yield self._split(first, block)
                first += block.count("\n")

    def fields(self, may_be_plain: bool = False) -> Iterator[pl.DataFrame]:
        """Yield blocks with the columns `line` and `fields`, and no blank rows.

        With `may_be_plain`, a `"` is plain text unless the file shows that a program quoted it.
        """
        separator = ""
        quoted = False
        first = 1
        with open_text(self.path) as text:
            self._note_encoding(text.encoding)
            while block := _next_block(text):
                if not separator and block.strip():
                    separator = _separator(block)
                if quoted or not may_be_plain or separator != "\t":
                    block += _rest_of_field(text, block)
                quoted = '"' in block and (not may_be_plain or _is_quoted(block, separator))
                if quoted:
                    rows = self._unquote(first, block, separator)
                else:
                    whole = pl.col("text")
                    rows = self._split(first, block).filter(whole.str.contains(r"[^\s,;|]"))
                    rows = rows.select("line", fields=whole.str.split(separator or "\t"))
                first += block.count("\n")
                if len(rows):
                    yield rows

    def refuse(self, rows: pl.DataFrame, wrong: pl.Expr, cause: str) -> None:
        """Stop at the first row that is `wrong`. `cause` may name that row's `{columns}`."""
        found = rows.filter(wrong)
        if len(found):
            row = found.row(0, named=True)
            path, _ = self._locate(row["line"])
            raise InputError(f"{path}, {self.describe(row, cause, with_file=False)}")

    def leave_out(
        self, rows: pl.DataFrame, wrong: pl.Expr, cause: str, kind: Kind = "bad"
    ) -> pl.DataFrame:
        """Return the rows that are not `wrong`, and count the others under their `cause`."""
        if not self.max_left_out and kind != "unneeded":
            self.refuse(rows, wrong, cause)
        is_wrong = rows.select(wrong.fill_null(False)).to_series()
        count = int(is_wrong.sum())
        if not count:
            return rows
        example = self.describe(rows.filter(is_wrong).row(0, named=True), cause)
        left_out = self.account.left_out.setdefault(
            cause, LeftOut(rows=0, example=example, kind=kind)
        )
        left_out.rows += count
        return rows.filter(~is_wrong)

    def require_enough(self, kept: int) -> None:
        """Refuse the file if none of its rows is left, or if too many were left out."""
        account = self.account
        share = self.max_left_out
        # A small file may lose a few rows, whatever share they are. Many sites' readers are
        # mostly not logged in.
        limits: dict[Kind, float] = {
            "bad": 2 + share * account.rows,
            "anonymous": 20 + max(share, 0.5) * account.rows,
        }
        kinds = [kind for kind, limit in limits.items() if account.count(kind) > limit]
        reasons = [each for each in account.left_out.values() if each.kind in kinds or not kept]
        if reasons:
            worst = max(reasons, key=lambda each: each.rows)
            lost = sum(each.rows for each in reasons)
            advice = ". To go on without them, raise max_left_out" if kept else ""
            raise InputError(
                f"{self.path}: {lost:,} of {counted(account.rows, 'row')} cannot be used, such as "
                f"{worst.example}{advice}"
            )

    def describe(self, row: dict[str, Any], cause: str, with_file: bool = True) -> str:
        """Say where a row is, and what is wrong with it."""
        path, line = self._locate(row["line"])
        shown = {name: v[:60] if isinstance(v, str) else v for name, v in row.items()}
        where = f"{self.unit} {line}"
        if self.later_parts and with_file:
            where += f" of {path.name}"
        cut = "the last line looks cut off: " if row["line"] == self.unended_line else ""
        return f"{where}: {cut}{cause.format(**shown)}"

    def _locate(self, line: int) -> tuple[Place, int]:
        """Return the file that holds a line of the table, and the line's number in that file."""
        parts = [(0, self.path), *self.later_parts]
        begun = bisect.bisect_left([before for before, _ in parts], line)
        before, path = parts[max(0, begun - 1)]
        return path, line - before

    def _note_encoding(self, encoding: str) -> None:
        if encoding == "cp1252":
            self.account.note("it is not UTF-8, and was read as Windows-1252")

    def _split(self, first: int, block: str) -> pl.DataFrame:
        """Cut a block into its lines that are not blank, numbered from `first`."""
        lines = pl.DataFrame({"text": block.split("\n")}).with_row_index("line", first)
        self.refuse(lines, pl.col("text").str.len_chars() > MAX_LINE, _TOO_LONG)
        if not block.endswith("\n"):
            self.unended_line = first + len(lines) - 1
        return lines.filter(pl.col("text").str.contains(r"\S"))

    def _unquote(self, first: int, block: str, separator: str) -> pl.DataFrame:
        """Parse a block that has quoted fields, and leave out the rows whose quotes are broken."""
        self._split(first, block)  # refuses long lines, and notes an unended one
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        lines = io.StringIO(block).readlines()
        rows: list[tuple[int, list[str]]] = []
        broken = []
        done = 0
        while done < len(lines):
            start = done
            remaining = (lines[i] for i in range(start, len(lines)))
            reader = csv.reader(remaining, delimiter=separator, skipinitialspace=True, strict=True)
            try:
                for fields in reader:
                    if "".join(fields).strip():
                        rows.append((first + done, fields))
                    done = start + reader.line_num
            except csv.Error as error:  # go on from the line after the one that began the row
                broken.append((first + done, str(error)))
                done += 1
        cause = "a quote is not closed, or the file is cut off ({error})"
        errors = pl.DataFrame(broken, {"line": pl.UInt32, "error": pl.String}, orient="row")
        self.leave_out(errors, pl.col("error").is_not_null(), cause)
        return pl.DataFrame(rows, {"line": pl.UInt32, "fields": pl.List(pl.String)}, orient="row")


def _next_block(text: IO[str]) -> str:
    return text.read(_BLOCK) + text.readline(MAX_LINE + 1)


def _rest_of_field(text: IO[str], block: str) -> str:
    """Read on to the end of a quoted field that holds newlines, if the block ends inside one."""
    rest = ""
    quotes = block.count('"')
    while quotes % 2 == 1 and len(rest) <= MAX_LINE:
        line = text.readline(MAX_LINE + 1)
        if not line:
            break
        rest += line
        quotes += line.count('"')
    return rest


def _separator(block: str) -> str:
    """Guess the character between fields from a block's first lines.

    csv.Sniffer fails on a title above the header, on one ragged row, and on MIND's JSON.
    """
    lines = list(islice(filter(str.strip, io.StringIO(block[: 4 * MAX_LINE])), 2 * HEADER_ROWS))
    with_tabs = [line for line in lines if "\t" in line]
    if 2 * len(with_tabs) >= len(lines):
        return "\t"
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines]
    return max(",;|\t", key=lambda each: sum(min(line.count(each), 50) for line in bare))


def _is_quoted(block: str, separator: str) -> bool:
    """Whether a block's quotes were put there by a program that writes CSV.

    MIND quotes nothing, though its titles and its JSON have quotes in them.
    """
    if separator != "\t":
        return True
    unquoted = re.sub(r'(?<![^\t\n])"[^"]*+(?:""[^"]*+)*+"(?![^\t\n])', "", block)
    doubled_or_first = re.search(r'(?<!\t)""|"""|^"|\n"', block)
    return '"' not in unquoted and bool(doubled_or_first)
