"""A token bucket for each caller."""

import time

BURST_SECONDS = 20
SWEEP_SECONDS = 20


class Rates:
    """Limits each caller's calls a second. It may save up `burst_seconds` of them."""

    def __init__(self, per_second: float, burst_seconds: float = BURST_SECONDS) -> None:
        self._per_second = per_second
        self._burst_seconds = burst_seconds
        # When each bucket is full again. One that has been quiet that long is forgotten.
        self._full_at: dict[str, float] = {}
        self._swept = time.monotonic()

    def allow(self, caller: str, calls: int = 1) -> bool:
        """Return whether the caller may make these calls now, and count them if so."""
        now = time.monotonic()
        if now > self._swept + SWEEP_SECONDS:
            self._full_at = {key: full for key, full in self._full_at.items() if full > now}
            self._swept = now
        full = max(now, self._full_at.get(caller, now)) + calls / self._per_second
        if full > now + self._burst_seconds:
            return False
        self._full_at[caller] = full
        return True
