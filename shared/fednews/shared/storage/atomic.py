"""Files and folders that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fednews.shared.errors import InputError


def is_vacant(folder: Path) -> bool:
    """Return whether nothing is at this path, or only an empty folder."""
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def require_vacant(folder: Path) -> None:
    """Raise InputError if writing a folder here would overwrite anything."""
    if not is_vacant(folder):
        raise InputError(f"{folder} already exists; name a new folder")


@contextmanager
def atomic_folder(folder: Path, replace: bool = False) -> Iterator[Path]:
    """Yield a draft that becomes `folder` if the block succeeds. An empty folder may be there."""
    folder = folder.resolve()
    draft = _hidden_sibling(folder)
    old = _hidden_sibling(folder)
    try:
        with _errors_naming(folder):
            draft.mkdir()
            yield draft
            for path in [*draft.rglob("*"), draft]:
                _flush(path)
            if replace and folder.exists():
                folder.rename(old)
            draft.rename(folder)
            _flush(folder.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a draft that replaces `path` if the block succeeds."""
    draft = _hidden_sibling(path)
    try:
        with _errors_naming(path):
            yield draft
            _flush(draft)
            draft.replace(path)
            _flush(path.parent)
    finally:
        with suppress(OSError):  # it was never made, or has become the file
            draft.unlink()


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Name the destination in an error. A failed write names no file, or only the draft."""
    try:
        yield
    except OSError as error:
        if error.filename and f".{path.name}." not in str(error.filename):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _hidden_sibling(path: Path) -> Path:
    """Return an unused hidden name beside `path`, and make the folder that both are in."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}")


def _flush(path: Path) -> None:
    if os.name == "posix":  # elsewhere a folder cannot be opened
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
