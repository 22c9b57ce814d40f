"""A token bucket for each address."""

import time

BURST_SECONDS = 20


class Rates:
    """Limits each address's calls a second. It may save up BURST_SECONDS of them."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        # When each bucket is full again. One that has been quiet that long is forgotten.
        self._full_at: dict[str, float] = {}
        self._swept = time.monotonic()

    def allow(self, address: str, calls: int = 1) -> bool:
        """Return whether the address may make these calls now, and count them if so."""
        now = time.monotonic()
        if now > self._swept + BURST_SECONDS:
            self._full_at = {key: full for key, full in self._full_at.items() if full > now}
            self._swept = now
        full = max(now, self._full_at.get(address, now)) + calls / self._per_second
        if full > now + BURST_SECONDS:
            return False
        self._full_at[address] = full
        return True
