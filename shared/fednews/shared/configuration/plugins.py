"""Finding a user's own method, model or format, and noticing when its code has changed."""

import ast
import hashlib
import importlib
import importlib.util
import runpy
import secrets
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any, TypeVar

from fednews.shared.errors import InputError

Kind = TypeVar("Kind")
_INSTALLED = [
    Path(folder).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
]


@dataclass(frozen=True)
class _Source:
    """A file or a module that was loaded, with all of the user's code that it imports."""

    names: dict[str, Any]
    files: dict[str, Path]  # by the name of their module
    digests: dict[str, str]  # of those files, as they were loaded
    libraries: set[str]  # installed packages that they import

    @property
    def has_changed(self) -> bool:
        return any(_digest(path) != self.digests[name] for name, path in self.files.items())


_loaded: dict[str, _Source] = {}
# What Python callers have passed as objects, by the addresses that stand for them.
_passed: dict[str, object] = {}
_PASSED = "object-"


def as_address(given: object, kind_name: str = "own") -> str:
    """Return the address of a user's code, which is given as text or as the object itself.

    A file's path becomes absolute. An object gets an address that only this process knows.
    """
    if isinstance(given, str):
        source, _, name = given.rpartition(":")
        return f"{Path(source).resolve()}:{name}" if source.endswith(".py") else given
    for address, known in _passed.items():
        if known is given:
            return address
    # Its code cannot be hashed, so no other process may take its results for their own.
    address = f"{_PASSED}{secrets.token_hex(4)}:{getattr(given, '__name__', kind_name)}"
    _passed[address] = given
    return address


def is_address(name: str | None) -> bool:
    """Whether a name is like `file.py:NAME` or `module:NAME`, and so no built-in one."""
    source, _, own_name = (name or "").rpartition(":")
    return bool(source and own_name)


def load_named(address: str, kind: type[Kind], what: str) -> Kind:
    """Return the object of this kind at `file.py:NAME` or `module:NAME`."""
    source, _, name = address.rpartition(":")
    found = load(address, what)
    if not isinstance(found, kind):
        raise InputError(f"{source} has no {kind.__name__} named {name}")
    return found


def load(address: str, what: str) -> object:
    """Return whatever is at an address, or None. `what` names its kind in an error."""
    source, _, name = address.rpartition(":")
    if not source.startswith(_PASSED):
        return _source(source, f"{what} {address}").names.get(name)
    if address not in _passed:
        raise InputError(
            f"the {what} {name} was passed as an object in another process; "
            "pass it again, or name it as file.py:NAME"
        )
    return _passed[address]


def code_fingerprint(address: str) -> str:
    """Return a hash of the code that is loaded for this address, and of all that it imports."""
    if address.startswith(_PASSED):
        return address
    source = _source(address.rpartition(":")[0], f"code of {address}")
    distributions = packages_distributions() if source.libraries else {}
    names = {each for library in source.libraries for each in distributions.get(library, [])}
    terms = sorted(source.digests.values()), [(name, version(name)) for name in sorted(names)]
    return hashlib.sha256(repr(terms).encode()).hexdigest()[:32]


def forget_changed() -> None:
    """Have edited code loaded again. Commands call this first, so that none changes part-way."""
    for key in [key for key, source in _loaded.items() if source.has_changed]:
        # All of its modules go, since each may hold objects of the one that changed.
        for name, path in _loaded.pop(key).files.items():
            if name != "__main__":
                sys.modules.pop(name, None)
                package, _, own_name = name.rpartition(".")
                with suppress(AttributeError):
                    delattr(sys.modules.get(package), own_name)
            # Python takes a compiled file to be current if the size and the second are the same.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(path))).unlink()
        importlib.invalidate_caches()


def _source(source: str, what: str) -> _Source:
    if source not in _loaded:
        before = set(sys.modules)
        try:
            if source.endswith(".py"):
                names = runpy.run_path(source)
            else:
                names = vars(importlib.import_module(source))
        except (OSError, ImportError, SyntaxError) as error:
            raise InputError(f"cannot load the {what}: {error}") from error
        # The modules that have just appeared include any that were imported by a computed name.
        files, libraries = _follow_imports(source, set(sys.modules) - before)
        digests = {name: _digest(path) for name, path in files.items()}
        _loaded[source] = _Source(names, files, digests, libraries)
    return _loaded[source]


def _follow_imports(source: str, appeared: set[str]) -> tuple[dict[str, Path], set[str]]:
    """Return the user's files that `source` may run, and the installed packages that they use."""
    own_package = None if source.endswith(".py") else source.partition(".")[0]
    files: dict[str, Path] = {}
    libraries: set[str] = set()
    named = [*_with_parents(source)] if own_package else []
    if not own_package:
        files[source] = Path(source)
        named += _imports(Path(source), "")
    unnamed = sorted(appeared)
    seen = set()
    while named or unnamed:
        is_named = bool(named)
        name = (named or unnamed).pop()
        package = name.partition(".")[0]
        if name in seen or package == "fednews" or package in sys.stdlib_module_names:
            continue
        seen.add(name)
        if package != own_package and _is_installed(_file_of(package)):
            if is_named:
                libraries.add(package)
        elif path := _file_of(name):
            files[name] = path
            named += _imports(path, name if path.stem == "__init__" else name.rpartition(".")[0])
    return files, libraries


def _imports(path: Path, package: str) -> Iterator[str]:
    """Yield every name in the file that may be a module's, also inside functions."""
    with suppress(OSError, SyntaxError, ValueError):  # a compiled extension has no source
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _with_parents(alias.name)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                with suppress(ImportError):
                    module = importlib.util.resolve_name(relative, package)
                    yield from _with_parents(module)
                    yield from (f"{module}.{alias.name}" for alias in node.names)


def _with_parents(name: str) -> Iterator[str]:
    parts = name.split(".")
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _file_of(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError, AttributeError):  # a name inside a module, say
        return None
    if spec and spec.has_location and spec.origin:
        return Path(spec.origin)
    folders = list(spec.submodule_search_locations or []) if spec else []
    return Path(folders[0]) if folders else None  # a namespace package


def _is_installed(path: Path | None) -> bool:
    return path is not None and any(path.resolve().is_relative_to(each) for each in _INSTALLED)


def _digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return ""
