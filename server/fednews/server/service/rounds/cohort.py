"""Secure aggregation with devices that are connected now, and may leave at any moment."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fednews.shared.aggregation.aggregator import Aggregator
from fednews.shared.errors import RefusalError
from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol.rounds import NoisySum, Query


@dataclass(eq=False)
class Guest:
    """A connected device. `inbox` gets requests to pass on, or the reason for sending it away."""

    identity: bytes
    min_cohort: int
    leaves: float  # if it has no seat by then, on the monotonic clock
    arrived: float = field(default_factory=time.monotonic)
    inbox: asyncio.Queue[bytes | str] = field(default_factory=asyncio.Queue)
    cohort: "ConnectedCohort | None" = None
    is_connected: bool = True


class ConnectedCohort:
    """Connected devices that go through the stages of secure aggregation together."""

    def __init__(self, guests: Sequence[Guest], stage_timeout: float) -> None:
        self.guests = {guest: member for member, guest in enumerate(guests)}
        self._stage_timeout = stage_timeout
        self._aggregator: Aggregator | None = None
        self._awaited: set[Guest] = set()
        self._all_in = asyncio.Event()
        for guest in guests:
            guest.cohort = self

    async def run(self, cohort: Cohort, query: Query) -> NoisySum | None:
        """Take the devices through every stage. Return their sum, or None if too many left."""
        identities = {member: guest.identity for guest, member in self.guests.items()}
        aggregator = await asyncio.to_thread(Aggregator, cohort.mechanism, identities, query.digest)
        self._aggregator = aggregator
        while aggregator.requests:
            self._all_in.clear()
            for guest, member in self.guests.items():
                if member not in aggregator.requests:
                    guest.inbox.put_nowait("the device answered too late")
                elif guest.is_connected:
                    self._awaited.add(guest)
                    guest.inbox.put_nowait(aggregator.requests[member])
            if self._awaited:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._all_in.wait(), self._stage_timeout)
            self._awaited.clear()  # so nothing touches the aggregator while it is in the thread
            await asyncio.to_thread(aggregator.advance)
        return aggregator.result

    def receive(self, guest: Guest, reply: bytes) -> None:
        """Take a device's reply to the present stage."""
        if not (self._aggregator and guest in self._awaited):
            raise RefusalError("the device answered too late")
        self._aggregator.receive(self.guests[guest], reply)
        self.stop_waiting_for(guest)

    def stop_waiting_for(self, guest: Guest) -> None:
        """Note that a device has replied or left. The stage ends when all have."""
        self._awaited.discard(guest)
        if not self._awaited:
            self._all_in.set()
