"""Building the web SDK from this checkout. A real site would install it from npm."""

import shutil
import subprocess
from pathlib import Path

from fednews.client import InputError

PACKAGE = Path(__file__).parents[2] / "client" / "web"


def build_sdk() -> Path:
    """Build the SDK, after installing its tools if need be, and return its folder for browsers."""
    if not (shutil.which("node") and shutil.which("npm")):
        raise InputError(
            "the example reader needs Node.js 20.19 or later, with npm, to build the web SDK. "
            "Install it from https://nodejs.org, or try `make demo`, which needs only Python"
        )
    if _is_older(PACKAGE / "node_modules/.package-lock.json", PACKAGE / "package-lock.json"):
        _npm("ci")
    _npm("run", "build")
    return PACKAGE / "dist" / "browser"


def _is_older(made: Path, source: Path) -> bool:
    return not made.exists() or made.stat().st_mtime < source.stat().st_mtime


def _npm(*arguments: str) -> None:
    command = ["npm", *arguments]
    done = subprocess.run(command, cwd=PACKAGE, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"`{' '.join(command)}` failed in {PACKAGE}:\n{done.stdout}{done.stderr}")
