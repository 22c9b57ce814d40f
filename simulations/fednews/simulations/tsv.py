"""Tab-separated files in a folder or a zip, read in blocks, with line numbers for errors."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

import polars as pl

from fednews.shared.errors import InputError

MAX_LINE = 1_000_000
_BLOCK = 16_000_000


class TsvFile:
    """A `"` is plain text here. Blocks have the columns `line` and `fields`, and no blank rows."""

    def __init__(self, container: Path, name: str) -> None:
        self._container, self._name = container, name
        self.path = container / name

    def blocks(self) -> Iterator[pl.DataFrame]:
        first_line = 1
        with self.text() as text:
            while block := text.read(_BLOCK) + text.readline(MAX_LINE + 1):
                lines = pl.DataFrame({"text": block.removesuffix("\n").split("\n")})
                lines = lines.with_row_index("line", first_line)
                first_line += len(lines)
                too_long = pl.col("text").str.len_chars() > MAX_LINE
                self.refuse(lines, too_long, f"the line is over {MAX_LINE:,} characters long")
                lines = lines.filter(pl.col("text").str.contains(r"\S"))
                if len(lines):
                    yield lines.select("line", fields=pl.col("text").str.split("\t"))

    def exists(self) -> bool:
        if self._container.is_dir():
            return self.path.is_file()
        with zipfile.ZipFile(self._container) as archive:
            return self._name in (PurePosixPath(name).name for name in archive.namelist())

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        try:
            with self._open() as file, io.TextIOWrapper(file, "utf-8-sig") as text:
                yield text
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path} is not UTF-8 text; save it as UTF-8") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise InputError(f"{self._container} is not a readable zip file: {error}") from error

    def refuse(self, rows: pl.DataFrame, wrong: pl.Expr, cause: str) -> None:
        """Stop at the first row that is `wrong`. `cause` may name that row's `{columns}`."""
        if len(found := rows.filter(wrong)):
            row = found.row(0, named=True)
            shown = {name: v[:60] if isinstance(v, str) else v for name, v in row.items()}
            raise InputError(f"{self.path}, line {row['line']}: {cause.format(**shown)}")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if not self._container.exists():
            raise InputError(f"{self._container} does not exist")
        if self._container.is_dir():
            if not self.path.is_file():
                raise InputError(f"{self.path} is missing")
            with self.path.open("rb") as file:
                yield file
            return
        with zipfile.ZipFile(self._container) as archive:
            found = [m for m in archive.infolist() if PurePosixPath(m.filename).name == self._name]
            if len(found) != 1:
                raise InputError(f"{self._container} must hold one {self._name}, not {len(found)}")
            if found[0].flag_bits & 1:
                raise InputError(f"{self._container} is encrypted; unpack it first")
            with archive.open(found[0]) as member:
                yield member
