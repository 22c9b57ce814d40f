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
    """The data, the run folder and the options of one `flwr run`."""

    data: Path
    out: Path
    overwrite: bool
    config: Config
    tensorboard: Path | None

    @classmethod
    def of(cls, context: Context) -> "Job":
        """Read them from Flower's run config, in which an empty text means unset."""
        options = {name: value for name, value in context.run_config.items() if value != ""}
        data = _path("data", options.pop("data", None))
        out = _path("out", options.pop("out", None))
        file = _path("config", options.pop("config", None))
        tensorboard = _path("tensorboard", options.pop("tensorboard", None))
        overwrite = options.pop("overwrite", False)
        if not isinstance(overwrite, bool):
            raise InputError(f"overwrite must be true or false, not {overwrite!r}")
        for name in ("method", "model", "format", "strategy"):
            if str(options.get(name, "")).rpartition(":")[0].endswith(".py"):
                _path(name, options[name])
        for name in ("word_vectors", "dev", "titles"):
            _path(name, options.get(name))
        if str(options.get("vectors")).lower().endswith(VECTOR_FILES):
            _path("vectors", options["vectors"])
        config = Config.resolve(file, **options)
        out = out or Path("runs", f"flower-{context.run_id}").resolve()
        return cls(data or demo_data(DEMO_READERS), out, overwrite, config, tensorboard)


def _path(name: str, value: object) -> Path | None:
    if value is None:
        return None
    path = Path(str(value)).expanduser()
    if not path.is_absolute():
        raise InputError(f"{name} must be an absolute path: Flower runs the app in another folder")
    return path
