"""Where fednews keeps what it can compute again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Return the folder for all that can be computed again. It is safe to delete."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fednews"
    return Path(os.environ.get("FEDNEWS_CACHE") or default)
