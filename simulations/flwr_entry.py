"""Flower imports the apps from the root of its bundle, with the four portions off the path."""

import sys
from pathlib import Path

for _portion in ("shared", "client", "server", "simulations"):
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / _portion))

from fednews.simulations.flower.node import app as client_app  # noqa: E402
from fednews.simulations.flower.server import app as server_app  # noqa: E402

__all__ = ["client_app", "server_app"]
