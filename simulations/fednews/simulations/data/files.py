"""Finding and opening files in a folder or a zip, packed or not."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from fednews.shared.configuration.decoding import SAMPLE_BYTES, encoding_of
from fednews.shared.errors import InputError

Place = Path | zipfile.Path
MAX_DEPTH = 8
MAX_UNPACKED = 20 * 10**9
# Logs pack to a tenth or so. Above the free size, a much higher ratio is a damaged or hostile file.
MAX_RATIO = 200
FREE_SIZE = 50 * 10**6
SUFFIXES = ("tsv", "csv", "txt", "parquet", "jsonl", "ndjson", "json", "xlsx", "xls", "ods")
WHERE_MIND_IS = (
    "MIND's official download links no longer work. Copies are at huggingface.co/datasets and "
    "kaggle.com, under MIND's own licence: search for MINDsmall"
)
_ENCRYPTED = 1  # among the flags of a zip's member


def enter(path: Place) -> Place:
    """Return the folder, or the top of the zip."""
    if path.is_dir():  # first, because the top of a zip is a folder that does not "exist"
        return path
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not isinstance(path, Path):
        raise InputError(f"{path} is a zip inside a zip; unpack the outer one")
    with path.open("rb") as file:
        _refuse_stand_in(path, file.read(200))
    try:
        return zipfile.Path(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        advice = "it is cut off, or is another kind of file; give a folder or a whole zip"
        raise InputError(f"{path} is not a readable zip file: {advice}") from error


def innermost(folder: Place, holds_data: Callable[[Place], bool]) -> Place:
    """Descend through folders that hold only one folder, as unpacking often leaves them."""
    for _ in range(MAX_DEPTH):
        inner = [each for each in children(folder) if each.is_dir()]
        if holds_data(folder) or len(inner) != 1:
            break
        folder = inner[0]
    return folder


def children(folder: Place) -> list[Place]:
    """Return what is in a folder, sorted, without hidden files and those that systems leave."""
    found: list[Place] = list(folder.iterdir())
    return sorted(
        (each for each in found if not each.name.startswith((".", "__MACOSX", "~$"))), key=str
    )


def descendants(folder: Place, depth: int = MAX_DEPTH) -> Iterator[Place]:
    """Yield the files in a folder, in the folders below it, and in the zips among those."""
    for child in children(folder):
        is_zip = isinstance(child, Path) and kind(child) == "zip"
        if not (child.is_dir() or is_zip):
            yield child
        elif depth:
            yield from descendants(enter(child), depth - 1)


def kind(file: Place) -> str:
    """Return the suffix that says what is in the file."""
    name = re.sub(r"\.gz(ip)?$", "", file.name.lower())
    _, _, suffix = name.rpartition(".")
    return suffix


def find(folder: Place, *stems: str, suffixes: tuple[str, ...] = SUFFIXES) -> Place | None:
    """Return the file with the first of these names, in any letter case."""
    names = {each.name.lower(): each for each in children(folder)}
    for stem in stems:
        for name in (f"{stem}.{end}{packed}" for end in suffixes for packed in ("", ".gz")):
            if name in names:
                return names[name]
    return None


def require(folder: Place, name: str, *others: str) -> Place:
    """Return the file with the stem of `name` or one of `others`, or say that it is missing."""
    stem, _, _ = name.partition(".")
    found = find(folder, stem, *others)
    if not found:
        raise InputError(f"{folder / name} is missing")
    return found


def above(place: Place) -> Place:
    """Return the folder that holds this file or folder."""
    return cast(Place, place.parent)


def on_disk(place: Place) -> Path:
    """Return the place itself, or the zip that it is in."""
    return place if isinstance(place, Path) else Path(place.root.filename or "")


def shared_articles(split: Path) -> list[Path]:
    """Return every file of any table of articles in the folder above a split."""
    named = [each for each in split.parent.glob("*") if each.name.lower().startswith("articles")]
    return [path for each in sorted(named) for path in [each, *sorted(each.rglob("*"))]]


@contextmanager
def open_bytes(file: Place, may_be_xml: bool = False) -> Iterator[io.BufferedReader]:
    """Open a file, unpacking it if it is a gzip. Unless `may_be_xml`, XML is a saved error page."""
    if isinstance(file, Path):
        packed = unpacked = file.stat().st_size
    else:
        member = file.root.getinfo(file.at)
        packed, unpacked = member.compress_size, member.file_size
        if member.flag_bits & _ENCRYPTED:
            raise InputError(f"{on_disk(file)} is encrypted; unpack it first")
    limit = min(MAX_UNPACKED, max(FREE_SIZE, MAX_RATIO * packed))
    too_large = InputError(f"{file} unpacks to over {limit:,} bytes, the limit for one of its size")
    if unpacked > limit:
        raise too_large
    try:
        with file.open("rb") as raw:
            source: Any = gzip.GzipFile(fileobj=raw) if file.name.lower().endswith(".gz") else raw
            stream: Any = io.BufferedReader(_Limited(source, limit, too_large), buffer_size=2**20)
            if not may_be_xml:
                _refuse_stand_in(file, stream.peek(200)[:200])
            yield stream
    except EOFError as error:
        raise InputError(f"{file} is cut off; fetch it again") from error
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, NotImplementedError) as error:
        raise InputError(f"{file} cannot be unpacked: {error}") from error


@contextmanager
def open_text(file: Place) -> Iterator[io.TextIOWrapper]:
    """Open a file as text, in the encoding that its start shows."""
    try:
        with open_bytes(file) as raw:
            encoding = encoding_of(raw.peek(SAMPLE_BYTES), file)
            with io.TextIOWrapper(raw, encoding) as text:
                yield text
    except UnicodeError as error:
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from error


class _Limited(io.RawIOBase):
    """A stream that raises `error` after `limit` bytes, since a gzip does not say its size."""

    def __init__(self, source: Any, limit: int, error: InputError) -> None:
        self._source = source
        self._left = limit
        self._error = error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._source.readinto(buffer)
        self._left -= count
        if self._left < 0:
            raise self._error
        return count


def _refuse_stand_in(file: Place, start: bytes) -> None:
    """Refuse what a failed download leaves in a file's place, judging by its first bytes."""
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer, not the file; run `git lfs pull`")
    if start.startswith((b"<?xml", b"<!doctype", b"<html", b"<error")):
        raise InputError(f"{file} is an error page that was saved in its place. {WHERE_MIND_IS}")
