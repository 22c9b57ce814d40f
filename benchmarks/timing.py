"""Timing several contenders fairly, and printing the result."""

import json
import sys
import time
from contextlib import redirect_stdout

import torch


def best_seconds(runs, repeats):
    """Take turns, so that a busy moment costs all alike. The first turn only warms up."""
    seconds = {name: [] for name in runs}
    with redirect_stdout(sys.stderr):
        for _ in range(repeats + 1):
            for name, run in runs.items():
                start = time.perf_counter()
                run()
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                seconds[name].append(time.perf_counter() - start)
    return {name: min(times[1:]) for name, times in seconds.items()}


def show(result, as_json):
    print(json.dumps(result, indent=None if as_json else 2))
