"""A learning curve in a run's log, in the form that Flower's own strategies print theirs."""

from collections.abc import Callable

from flwr.app import MetricRecord
from flwr.serverapp.strategy import Result

from fednews.simulations.cli.display import OUTSIDE_THE_GUARANTEE
from fednews.simulations.training.history import COLUMNS, Row


class FlowerCurve:
    """Prints each row as a MetricRecord, and then all of them as a Result does."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._result = Result()

    def add(self, row: Row) -> None:
        """Print one row of the curve."""
        record = MetricRecord({name: row[name] for name in COLUMNS[2:] if row[name] is not None})
        self._result.evaluate_metrics_serverapp[row["round"]] = record
        if row["round"]:
            self._say(f"[ROUND {row['round']}/{row['rounds']}]")
            self._say(f"Global evaluation\n\t└──> MetricRecord: {record}")
        else:
            self._say(f"Initial global evaluation results: {record}")

    def finish(self) -> None:
        """Print the whole curve, if there is one. Clients report no metrics, so those are cut."""
        if self._result.evaluate_metrics_serverapp:
            heading = "ServerApp-side Evaluate Metrics:"
            _, _, metrics = str(self._result).partition(heading)
            self._say(f"Final results:\n{heading}{metrics}{OUTSIDE_THE_GUARANTEE}")
