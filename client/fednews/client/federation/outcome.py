"""What an attempt to take part comes to."""

from dataclasses import dataclass
from typing import Literal

from fednews.shared.errors import DismissalError, NetworkError

OPTED_OUT = "the reader has opted out of training"


@dataclass(frozen=True)
class Outcome:
    """What came of `participate`. It never depends on clicks, and is true if it "contributed".

    "dropped" was charged but did not finish. "idle", "refused" and "offline" cost nothing.
    """

    status: Literal["contributed", "dropped", "idle", "refused", "offline"]
    reason: str = ""

    def __bool__(self) -> bool:
        return self.status == "contributed"

    @classmethod
    def of(cls, error: Exception) -> "Outcome":
        """Return the outcome of an error that came before anything was charged."""
        if isinstance(error, DismissalError):
            return cls("idle", str(error))
        if isinstance(error, NetworkError):
            return cls("offline", str(error))
        return cls("refused", str(error))
