"""The notice as two files, for those who cannot ask the running server for it.

`files/notice` is for static hosts. It names the feed's files and offers nothing, because a copy may
be old, and a device pays for an upload even if its task is gone. `live-notice` is the whole notice,
for the other processes on this machine. It counts only while the server keeps touching it.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from fednews.server.service.state import State
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.storage.atomic import atomic_file

# How often each file's time is renewed, which shows its readers that a server is behind it.
STATIC_TOUCH_SECONDS = 60.0
LIVE_TOUCH_SECONDS = 1.0
LIVE_SECONDS = 5.0  # for which the live notice counts after that


def store_notice(state: State, notice: pb.Notice) -> None:
    """Bring both files up to date. A running server calls this several times a second."""
    feed = calls.without_offers(notice)
    _keep(static_notice(state), feed.SerializeToString(), STATIC_TOUCH_SECONDS)
    _keep(_live_notice(state), notice.SerializeToString(), LIVE_TOUCH_SECONDS)


def withdraw_offers(state: State) -> None:
    """Have the other processes stop offering tasks at once."""
    with suppress(OSError):  # then they stop within LIVE_SECONDS
        _live_notice(state).unlink()


def stored_notice(state: State) -> pb.Notice | None:
    """Return the running server's notice, or else the last feed, if there has been one."""
    live = _live_notice(state)
    with suppress(FileNotFoundError):
        if _age(live) < LIVE_SECONDS:
            return pb.Notice.FromString(live.read_bytes())
    with suppress(FileNotFoundError):
        return pb.Notice.FromString(static_notice(state).read_bytes())
    return None


def static_notice(state: State) -> Path:
    """Return the path of the notice that lies among the public files."""
    return state.folder / "files" / calls.NOTICE_FILE


def _live_notice(state: State) -> Path:
    return state.folder / "live-notice"


def _keep(path: Path, content: bytes, touch_seconds: float) -> None:
    if not (path.exists() and path.read_bytes() == content):
        with atomic_file(path) as draft:
            draft.write_bytes(content)
    elif _age(path) >= touch_seconds:
        now = time.time()
        os.utime(path, (now, now))


def _age(path: Path) -> float:
    """Return the seconds since a file was touched. A time in the future is as bad as an old one."""
    return abs(time.time() - path.stat().st_mtime)
