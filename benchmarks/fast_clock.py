"""A clock that one process moves on, and that others follow.

`python fast_clock.py FILE serve ...` runs that `fednews` command by the clock in FILE.
"""

import sys
import time
from pathlib import Path

import numpy as np


class FastClock:
    """Takes the place of `time.time`. It runs as usual between jumps."""

    def __init__(self, path):
        self.path = Path(path)
        self._ahead = np.memmap(path, np.float64, "r+" if self.path.exists() else "w+", shape=1)
        real = time.time
        time.time = lambda: real() + float(self._ahead[0])

    def jump_to(self, moment):
        self._ahead[0] += max(0, moment - time.time())


def main():
    FastClock(sys.argv.pop(1))
    if sys.argv[1] == "helper":
        from fednews.helper.command import main as command
    else:
        from fednews.server.service import running, upkeep
        from fednews.server.service.uploads import leader
        from fednews.simulations.cli import main as command

        # These pauses go by the real clock, and would each last for hours or days of this one.
        running.TICK_SECONDS = running.VERIFY_SECONDS = 0.02
        upkeep.STEP_SECONDS = leader.KEYS_SECONDS = 0.3
    command()


if __name__ == "__main__":
    main()
