"""A run's learning curve. Its scores are exact, and so are outside the privacy guarantee."""

import csv
import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fednews.simulations.scoring.metrics import NAMES, Metrics

Row = dict[str, Any]  # with the keys COLUMNS
Callback = Callable[[Row], object]
COLUMNS = ("round", "rounds", "epsilon", "bytes", "bytes_per_reader", *NAMES)
USUAL_POINTS = 10  # of a curve for which no interval is given


@dataclass
class History:
    """Scores the model before training, after `every` rounds, and at the end."""

    score: Callable[[], Metrics]
    readers: int
    every: int | None
    rows: list[Row]  # so far. A checkpoint keeps them
    callbacks: Sequence[Callback] = ()

    def is_due(self, done: int, rounds: int) -> bool:
        """Whether a row is wanted after `done` of the run's rounds."""
        return done == rounds or done % (self.every or math.ceil(rounds / USUAL_POINTS)) == 0

    def add(self, done: int, rounds: int, epsilon: float | None, sent: int) -> None:
        """Score the model as it is now. `sent` counts all readers' bytes so far, both ways."""
        if self.rows and self.rows[-1]["round"] == done:  # an interrupted run got this far
            return
        metrics = self.score()
        figures = [done, rounds, epsilon, sent, sent / self.readers]
        figures += [getattr(metrics, name) for name in NAMES]
        self.rows.append(dict(zip(COLUMNS, figures, strict=True)))
        for callback in self.callbacks:
            callback(dict(self.rows[-1]))


def as_csv(rows: Sequence[Row]) -> str:
    """Return the text of history.csv."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@contextmanager
def to_tensorboard(folder: Path) -> Iterator[Callback]:
    """Yield a callback that writes each row to this folder, as TensorBoard's scalars."""
    from tensorboardX import SummaryWriter

    def write(row: Row) -> None:
        for name in COLUMNS[2:]:
            if row[name] is not None:
                group = "accuracy" if name in NAMES else "cost"
                writer.add_scalar(f"{group}/{name}", row[name], row["round"])
        writer.flush()

    with closing(SummaryWriter(str(folder))) as writer:
        yield write
