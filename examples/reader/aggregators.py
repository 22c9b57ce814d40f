"""Running the helper and the leader, each by its own `fednews` command."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fednews.server.service.state import State
from fednews.server.service.status import status

ANY_PORT = "127.0.0.1:0"
SECONDS_TO_STOP = 30
Flags = list[str | Path]


@dataclass(frozen=True)
class Helper:
    """A running helper."""

    key: str  # the public key that devices pin
    url: str


@contextmanager
def running_helper(folder: Path) -> Iterator[Helper]:
    """Run `fednews helper` on loopback."""
    with _running(["helper", "--state", folder, "--listen", ANY_PORT]) as process:
        yield Helper(key=_announced(process), url=_announced(process))


@contextmanager
def running_leader(folder: Path, flags: Flags) -> Iterator[str]:
    """Run `fednews serve` on loopback, and yield its URL once it has a feed."""
    command: Flags = ["serve", "--state", folder, "--listen", ANY_PORT, "--http", ANY_PORT]
    with _running([*command, *flags]) as process:
        _announced(process)
        url = status(State.open(folder))["http_at"]
        assert url
        yield url


@contextmanager
def _running(arguments: Flags) -> Iterator[subprocess.Popen[str]]:
    command = [Path(sys.executable).with_name("fednews"), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(SECONDS_TO_STOP)
            finally:  # also after a second Ctrl-C
                process.kill()


def _announced(process: subprocess.Popen[str]) -> str:
    """Return the last word of the next line that the process prints."""
    assert process.stdout
    line = process.stdout.readline()
    if not line:  # it failed to start, and has said why
        sys.exit(process.wait())
    return str(line.split()[-1])
