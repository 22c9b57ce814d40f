"""What `flwr run` was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context

from fednews.shared.errors import InputError
from fednews.simulations.config import Config
from fednews.simulations.data.options import VECTOR_FILES
from fednews.simulations.generator import demo_data

DEMO_READERS = 5000


@dataclass(frozen=True)
class Job:
    data: Path
    out: Path
    overwrite: bool
    config: Config

    @classmethod
    def of(cls, context: Context) -> "Job":
        options = {name: value for name, value in context.run_config.items() if value != ""}
        data, out, file = (
            _path(name, options.pop(name, None)) for name in ("data", "out", "config")
        )
        if not isinstance(overwrite := options.pop("overwrite", False), bool):
            raise InputError(f"overwrite must be true or false, not {overwrite!r}")
        for name in ("model", "format"):
            if str(options.get(name, "")).rpartition(":")[0].endswith(".py"):
                _path(name, options[name])
        for name in ("word_vectors", "dev", "titles"):
            _path(name, options.get(name))
        if str(options.get("vectors")).lower().endswith(VECTOR_FILES):
            _path("vectors", options["vectors"])
        config = Config.resolve(file, **options)
        out = out or Path("runs", f"flower-{context.run_id}").resolve()
        return cls(data or demo_data(DEMO_READERS), out, overwrite, config)


def _path(name: str, value: object) -> Path | None:
    if value is None:
        return None
    if not (path := Path(str(value)).expanduser()).is_absolute():
        raise InputError(f"{name} must be an absolute path: Flower runs the app in another folder")
    return path
