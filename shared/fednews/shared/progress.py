"""How long jobs report their progress, without knowing who is watching."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

Step = TypeVar("Step")


class Progress(Protocol):
    def __call__(self, steps: Sequence[Step], description: str) -> Iterable[Step]: ...


def silent(steps: Sequence[Step], description: str) -> Iterable[Step]:
    return steps
