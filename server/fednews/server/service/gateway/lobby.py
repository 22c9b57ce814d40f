"""Where devices wait until there are enough of them for a cohort."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fednews.server.service.rounds import schedule
from fednews.server.service.rounds.cohort import ConnectedCohort, Guest
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.troubles import Troubles
from fednews.server.training.gathering import Gathering
from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.sum_request import SumRequest
from fednews.shared.errors import DismissalError, StorageError
from fednews.shared.gateway import gateway_pb2 as pb

# Devices that may be connected at once, in largest cohorts.
CAPACITY = 3
THIN_AFTER = 3  # smallest cohorts
SAVE_RETRY_SECONDS = 1.0
log = logging.getLogger("fednews")


@dataclass
class Call:
    """An open round for one version of the model, or an open window of trending."""

    label: str  # for the log
    name: bytes  # of the model's file, or of the window
    request: SumRequest
    offer: pb.Notice  # what the notice says of it
    room: int  # how many more devices it takes
    gather_seconds: float  # how long a device waits for a full cohort before a smaller one will do
    has_turn: Callable[[bytes], bool]  # takes a device's identity
    begin_cohort: Callable[[Sequence[bytes]], int]  # returns its number in `table`
    table: str


class Lobby:
    """The devices that wait for one open call, and the cohorts that they have formed."""

    def __init__(self, state: State, settings: ServiceSettings, troubles: Troubles) -> None:
        self.call: Call | None = None
        self.waiting: dict[bytes, Guest] = {}  # in order of arrival
        # Since the last cohort: the devices that left without one, and the most waiting at once.
        self.unserved = 0
        self.most_waiting = 0
        self._gone = 0  # of those, the ones that did not stay as long as they had promised
        self._state = state
        self._settings = settings
        self._troubles = troubles
        # Held until a device's cohort has ended, by which time its turn is on disk.
        self._present: set[bytes] = set()
        self._cohorts: set[asyncio.Task[None]] = set()

    @contextmanager
    def visit(self, guest: Guest) -> Iterator[None]:
        """Hold a device's place while it is connected. Refuse a second place, or one too many."""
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
                if self.waiting.pop(guest.identity, None):
                    self._gone += 1
                    self.unserved += 1
                self._present.discard(guest.identity)

    def admit(self, guest: Guest, call: Call) -> None:
        """Let a device wait for a cohort, unless its `call` has closed meanwhile."""
        if call is not self.call:
            raise DismissalError("the round has closed")
        self.waiting[guest.identity] = guest
        self.most_waiting = max(self.most_waiting, len(self.waiting))

    def tick(self) -> None:
        """Start every cohort that is ready, and send away the devices whose wait is over."""
        now = time.monotonic()
        while self.call and self.waiting:
            guests = self._ready_cohort(self.call, now)
            if not guests:
                break
            self._start_cohort(self.call, guests)
        reason = f"no cohort formed in time: {len(self.waiting):,} devices were waiting"
        overdue = [guest for guest in self.waiting.values() if now >= guest.leaves]
        self.unserved += len(overdue)
        for guest in overdue:
            del self.waiting[guest.identity]
            guest.inbox.put_nowait(reason)

    def dismiss(self) -> None:
        """Close the open call, and send away the devices that wait for it."""
        self.call = None
        self._gone = 0
        while self.waiting:
            _, guest = self.waiting.popitem()
            guest.inbox.put_nowait("the round has closed")

    @property
    def is_too_thin(self) -> bool:
        """Whether enough devices for several cohorts have come and left, and none has formed."""
        return self.unserved >= THIN_AFTER * self._settings.min_cohort

    @property
    def is_busy(self) -> bool:
        """Whether any cohort is running, or has a sum that is not yet on disk."""
        return bool(self._cohorts)

    async def close(self) -> None:
        """Send away those who wait, and let running cohorts finish."""
        self.dismiss()
        if self._cohorts:
            await asyncio.wait(self._cohorts)

    def _ready_cohort(self, call: Call, now: float) -> list[Guest]:
        """Return the devices of a cohort that should start now, or none."""
        guests = list(self.waiting.values())
        settings = self._settings
        members = Gathering(settings.min_cohort, settings.max_cohort, call.gather_seconds).ready(
            arrived=np.array([guest.arrived for guest in guests]),
            leaves=np.array([guest.leaves for guest in guests]),
            minima=np.array([guest.min_cohort for guest in guests]),
            room=call.room,
            gone=self._gone,
            now=now,
        )
        return [guests[member] for member in members]

    def _start_cohort(self, call: Call, guests: list[Guest]) -> None:
        for guest in guests:
            del self.waiting[guest.identity]
        call.room -= len(guests)
        self.unserved = self.most_waiting = self._gone = 0
        cohort = ConnectedCohort(guests, self._settings.stage_timeout)
        task = asyncio.create_task(self._run_cohort(call, cohort))
        self._cohorts.add(task)
        task.add_done_callback(self._cohorts.discard)

    async def _run_cohort(self, call: Call, cohort: ConnectedCohort) -> None:
        """Record the devices' turns, run secure aggregation, and save what came of it."""
        identities = [guest.identity for guest in cohort.guests]
        number = None
        pooled = None
        outcome = "abandoned"
        try:
            request = call.request
            terms = await asyncio.to_thread(request.cohort, np.arange(len(identities)))
            number = await asyncio.to_thread(call.begin_cohort, identities)
            self._troubles.clear("Forming a cohort")
            if answer := await cohort.run(terms, request.query):
                pooled = request.read(terms, answer)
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
        """Store a cohort's outcome, and keep trying: devices have spent budget on its sum."""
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
