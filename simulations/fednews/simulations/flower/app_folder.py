"""A Flower app for those who installed a wheel, and so have no checkout to run."""

from importlib.metadata import version
from pathlib import Path

import tomli_w

from fednews.shared.storage.atomic import atomic_folder, require_vacant
from fednews.simulations.config import Config

# Flower accepts only the keys that an app declares.
RUN_CONFIG_KEYS = ("data", "out", "config", "overwrite", "tensorboard", *Config.model_fields)
_ENTRY = """from fednews.simulations.flower.node import app as client_app
from fednews.simulations.flower.server import app as server_app

__all__ = ["client_app", "server_app"]
"""


def write_app(folder: Path | str) -> None:
    """Write a folder for `flwr run`.

    It names no dependency, so that Flower downloads none and uses this environment.
    """
    folder = Path(folder)
    require_vacant(folder)
    app = {
        "publisher": "fednews",
        "fab-include": ["fednews_app.py"],
        "components": {
            "serverapp": "fednews_app:server_app",
            "clientapp": "fednews_app:client_app",
        },
        "config": dict.fromkeys(RUN_CONFIG_KEYS, ""),
    }
    project = {"name": "fednews-app", "version": version("fednews"), "dependencies": []}
    settings = {"project": project | {"requires-python": ">=3.11"}, "tool": {"flwr": {"app": app}}}
    with atomic_folder(folder) as draft:
        (draft / "pyproject.toml").write_text(tomli_w.dumps(settings), "utf-8")
        (draft / "fednews_app.py").write_text(_ENTRY)
