"""Where devices wait until there are enough of them for a cohort."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from fednews.server.service.rounds import schedule
from fednews.server.service.rounds.cohort import ConnectedCohort, Guest
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.troubles import Troubles
from fednews.server.training.pooled_sum import PooledSum
from fednews.shared.errors import DismissalError, StorageError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.privacy.plan import Plan

# Devices that may be connected at once, in largest cohorts.
CAPACITY = 3
SAVE_RETRY_SECONDS = 1.0
log = logging.getLogger("fednews")


@dataclass
class Call:
    """An open round for one version of the model, or an open window of trending."""

    label: str
    name: bytes  # of the model's file, or of the window
    weights_hash: bytes
    plan: Plan
    offer: pb.Notice  # what the notice says of it
    room: int
    gather_seconds: float
    has_turn: Callable[[bytes], bool]
    begin_cohort: Callable[[Sequence[bytes]], int]  # returns its number in `table`
    table: str


class Lobby:
    """The devices that wait for one open call, and the cohorts that they have formed."""

    def __init__(self, state: State, settings: ServiceSettings, troubles: Troubles) -> None:
        self.call: Call | None = None
        self.waiting: dict[bytes, Guest] = {}  # in order of arrival
        self._state, self._settings, self._troubles = state, settings, troubles
        # Held until a device's cohort has ended, by which time its turn is on disk.
        self._present: set[bytes] = set()
        self._cohorts: set[asyncio.Task[None]] = set()

    @contextmanager
    def visit(self, guest: Guest) -> Iterator[None]:
        if guest.identity in self._present:
            raise DismissalError("this device is already waiting, or in a cohort")
        if len(self._present) >= CAPACITY * self._settings.max_cohort:
            raise DismissalError("the server is full")
        self._present.add(guest.identity)
        try:
            yield
        finally:
            guest.is_connected = False
            if guest.cohort:
                guest.cohort.stop_waiting_for(guest)
            else:
                self.waiting.pop(guest.identity, None)
                self._present.discard(guest.identity)

    def admit(self, guest: Guest, call: Call) -> None:
        if call is not self.call:
            raise DismissalError("the round has closed")
        self.waiting[guest.identity] = guest

    def tick(self) -> None:
        """Seat a full cohort at once, and a smaller one rather than keep a device any longer."""
        settings, now = self._settings, time.monotonic()
        while (call := self.call) and self.waiting:
            largest = min(settings.max_cohort, call.room)
            guests = self._willing(largest)
            is_due = len(guests) == largest or any(
                now >= min(guest.leaves, guest.arrived + call.gather_seconds) for guest in guests
            )
            if not is_due or len(guests) < settings.min_cohort:
                break
            for guest in guests:
                del self.waiting[guest.identity]
            call.room -= len(guests)
            task = asyncio.create_task(
                self._sit(call, ConnectedCohort(guests, settings.stage_timeout))
            )
            self._cohorts.add(task)
            task.add_done_callback(self._cohorts.discard)
        reason = f"no cohort formed in time: {len(self.waiting):,} devices were waiting"
        for guest in [guest for guest in self.waiting.values() if now >= guest.leaves]:
            self.waiting.pop(guest.identity).inbox.put_nowait(reason)

    def dismiss(self) -> None:
        self.call = None
        while self.waiting:
            self.waiting.popitem()[1].inbox.put_nowait("the round has closed")

    @property
    def is_busy(self) -> bool:
        """Whether any cohort is running, or has a sum that is not yet on disk."""
        return bool(self._cohorts)

    async def close(self) -> None:
        """Send away those who wait, and let running cohorts finish."""
        self.dismiss()
        if self._cohorts:
            await asyncio.wait(self._cohorts)

    def _willing(self, largest: int) -> list[Guest]:
        """Return the largest group whose members all accept its size, first come first served."""
        minima = sorted(guest.min_cohort for guest in self.waiting.values())[:largest]
        size = max((size for size, least in enumerate(minima, 1) if least <= size), default=0)
        return [guest for guest in self.waiting.values() if guest.min_cohort <= size][:size]

    async def _sit(self, call: Call, cohort: ConnectedCohort) -> None:
        identities = [guest.identity for guest in cohort.guests]
        number, pooled, outcome = None, None, "abandoned"
        try:
            mechanism = await asyncio.to_thread(call.plan.calibrate, len(identities))
            number = await asyncio.to_thread(call.begin_cohort, identities)
            self._troubles.clear("Forming a cohort")
            if answer := await cohort.run(mechanism, call.weights_hash):
                pooled = PooledSum.of(mechanism, answer)
                outcome = "summed" if pooled.devices else "discarded"
        except Exception as error:
            self._troubles.note("Forming a cohort", error)
            if self.call is call:  # it opens again, with the room that the disk says is left
                self.call = None
        finally:
            for guest in cohort.guests:
                guest.inbox.put_nowait("the cohort was abandoned")
            self._present.difference_update(identities)
        if number is not None:
            await self._save(call.table, number, outcome, pooled)
            log.info("%s: a cohort of %d was %s", call.label, len(identities), outcome)

    async def _save(self, table: str, number: int, outcome: str, pooled: PooledSum | None) -> None:
        """Devices have paid for this sum, so it is held until the disk takes it."""
        job = "Saving a cohort's sum"
        while True:
            try:
                await asyncio.to_thread(
                    schedule.end_cohort, self._state, table, number, outcome, pooled
                )
            except StorageError as error:
                self._troubles.note(job, error)
                await asyncio.sleep(SAVE_RETRY_SECONDS)
            else:
                self._troubles.clear(job)
                return
