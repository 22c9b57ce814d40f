"""The background jobs that are failing, for the log, the health check and the metrics."""

import logging
import time
from collections.abc import Awaitable, Callable

from fednews.shared.errors import InputError, RefusalError

RETRY_SECONDS = 5.0
log = logging.getLogger("fednews")


class Troubles:
    """Each job's present failure. One job's failure stops no other, and never the feed."""

    def __init__(self) -> None:
        self.causes: dict[str, str] = {}  # by the job's name
        self._retry_at: dict[str, float] = {}

    async def attempt(self, job: str, step: Callable[[], Awaitable[object]]) -> None:
        """Take the job's next step, unless it has failed in the last few seconds."""
        if time.monotonic() < self._retry_at.get(job, 0):
            return
        try:
            await step()
        except Exception as error:
            self.note(job, error)
            self._retry_at[job] = time.monotonic() + RETRY_SECONDS
        else:
            self.clear(job)

    def note(self, job: str, error: Exception) -> None:
        """Record a failure. It is logged once, and not at each retry."""
        if self.causes.get(job) != str(error):
            is_expected = isinstance(error, InputError | OSError | RefusalError)  # a full disk
            log.error("%s is held up: %s", job, error, exc_info=None if is_expected else error)
        self.causes[job] = str(error)

    def clear(self, job: str) -> None:
        """Record that the job works."""
        if self.causes.pop(job, None) is not None:
            log.info("%s works again", job)
