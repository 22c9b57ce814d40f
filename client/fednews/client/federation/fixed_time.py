"""Work on clicks, in a time that does not depend on them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from fednews.client.feed.onnx_graph import Stop

Result = TypeVar("Result")


def on_time(
    work: Callable[[Stop], Result], seconds: float, closed: threading.Event, share: float = 0.8
) -> Result | None:
    """Run `work`, and return after exactly `seconds`, or sooner if `closed` is set.

    The result is the work's, or None after an error or an overrun. The work is stopped when it has
    had its `share` of the time. The rest is for it to let go of the store and the interpreter,
    either of which would hold up the device's next message.
    """
    start = time.monotonic()
    stop = Stop()
    results: list[Result] = []

    def run() -> None:
        with suppress(Exception):  # its cause may depend on clicks
            results.append(work(stop))

    threading.Thread(target=run, name="fednews-compute").start()
    closed.wait(start + share * seconds - time.monotonic())
    finished = results.copy()  # what comes later may have been cut short
    stop()
    closed.wait(start + seconds - time.monotonic())
    return finished[0] if finished else None
