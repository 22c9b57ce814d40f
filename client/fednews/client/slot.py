"""Work on clicks, in a time that does not depend on them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from fednews.client.graph import Stop

Vector = NDArray[np.float32]


def on_time(
    compute: Callable[[Stop], Vector], length: int, seconds: float, closed: threading.Event
) -> Vector:
    """An error or an overrun gives zeros, at the same moment as success would."""
    due, results, stop = time.monotonic() + seconds, [np.zeros(length, np.float32)], Stop()

    def work() -> None:
        with suppress(Exception):
            results.append(compute(stop).reshape(length))

    threading.Thread(target=work, name="fednews-compute").start()
    closed.wait(due - time.monotonic())
    stop()
    return results[-1]
