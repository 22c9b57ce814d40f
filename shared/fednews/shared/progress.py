"""How long jobs report their progress, without knowing who is watching."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

Step = TypeVar("Step")


class Progress(Protocol):
    """A function that a job wraps its loop in, such as one that draws a progress bar."""

    def __call__(self, steps: Sequence[Step], description: str) -> Iterable[Step]:
        """Yield the steps in order, and show under `description` how many are done."""


def silent(steps: Sequence[Step], description: str) -> Iterable[Step]:
    """Return the steps as they are: the `Progress` that shows nothing."""
    return steps
