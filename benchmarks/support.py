"""The tests' local servers and devices, which benchmarks time too."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from cohort import LiveCohort
from local_flower import free_port, simulator, wait_until
from local_gateway import FEDNEWS, before_sending, drop_out, metered, serving, start_server
from local_helper import HTTP, Deployment, start_helper

__all__ = [
    "FEDNEWS",
    "HTTP",
    "Deployment",
    "LiveCohort",
    "before_sending",
    "drop_out",
    "free_port",
    "metered",
    "serving",
    "simulator",
    "start_helper",
    "start_server",
    "wait_until",
]
