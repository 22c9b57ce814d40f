"""Simulations: train on a log's readers as virtual clients, score the result, and report on it.

See docs/api.md. Importing these names is quick: torch is loaded only when a function is called.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fednews.shared.lazy import lazy_names

if TYPE_CHECKING:
    from fednews.simulations.benchmark.grid import Grid
    from fednews.simulations.config import Config
    from fednews.simulations.evaluation import evaluate, predict
    from fednews.simulations.exporting.folder import export
    from fednews.simulations.generator import generate
    from fednews.simulations.loaded_run import load_run
    from fednews.simulations.report.folder import benchmark
    from fednews.simulations.simulation import simulate
else:

    def simulate(*arguments: Any, **keywords: Any) -> Any:
        """Train, score, and write a run folder. `simulation.simulate` has the arguments."""
        return import_module(f"{__name__}.simulation").simulate(*arguments, **keywords)

    def evaluate(*arguments: Any, **keywords: Any) -> Any:
        """Score a finished run on a split. `evaluation.evaluate` has the arguments."""
        return import_module(f"{__name__}.evaluation").evaluate(*arguments, **keywords)

    def predict(*arguments: Any, **keywords: Any) -> Any:
        """Rank a split's candidates for a submission. `evaluation.predict` has the arguments."""
        return import_module(f"{__name__}.evaluation").predict(*arguments, **keywords)

    def load_run(*arguments: Any, **keywords: Any) -> Any:
        """Open a finished run. `loaded_run.load_run` has the arguments."""
        return import_module(f"{__name__}.loaded_run").load_run(*arguments, **keywords)

    def export(*arguments: Any, **keywords: Any) -> Any:
        """Write a run's news model and vectors. `exporting.folder.export` has the arguments."""
        return import_module(f"{__name__}.exporting.folder").export(*arguments, **keywords)


__all__ = [
    "Config",
    "Grid",
    "benchmark",
    "evaluate",
    "export",
    "generate",
    "load_run",
    "predict",
    "simulate",
]
__getattr__ = lazy_names(
    __name__,
    {
        "Config": f"{__name__}.config",
        "Grid": f"{__name__}.benchmark.grid",
        "generate": f"{__name__}.generator",
    },
)
