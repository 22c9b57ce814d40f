"""The calls that devices make, whatever carries them. Nothing here logs a device or an address."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from grpc import StatusCode

from fednews.server.service import roster
from fednews.server.service.gateway.errors import CallError
from fednews.server.service.gateway.rates import Rates
from fednews.server.service.gateway.recall import RecallIndex
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.uploads.intake import Intake
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb

RECALL_CALLS = 16  # what a search counts for, in an address's rate


class Gateway:
    """Answers the calls that have one request and one answer.

    `notice` gives the present notice, once there is one. The running server sets `recall_index`.
    """

    def __init__(
        self, state: State, settings: ServiceSettings, notice: Callable[[], pb.Notice | None]
    ) -> None:
        self.recall_index: RecallIndex | None = None
        self.counts: Counter[tuple[str, str]] = Counter()  # by method and status code
        self.unary = {
            "Look": self._look,
            "Enrol": self._enrol,
            "Submit": self._submit,
            "Recall": self._recall,
        }
        self._state = state
        self._settings = settings
        self._notice = notice
        self._rates = Rates(settings.calls_per_second)
        self._intake = Intake(state) if settings.uses_helper else None

    def spend(self, address: str, method: str, count: int = 1) -> None:
        """Count calls against the caller's address, and refuse them if it is over its rate."""
        if not self._rates.allow(address, RECALL_CALLS if method == "Recall" else count):
            limit = self._settings.calls_per_second
            reason = f"this address is over the limit of {limit:,} calls a second"
            raise CallError(StatusCode.RESOURCE_EXHAUSTED, reason)

    async def file(self, name: bytes) -> bytes:
        """Return a public file."""
        try:
            return await asyncio.to_thread(self._state.file(name).read_bytes)
        except FileNotFoundError:
            raise CallError(StatusCode.NOT_FOUND, f"there is no file {name.hex()}") from None

    async def _look(self, request: bytes) -> bytes:
        calls.parse(pb.LookRequest, request)
        if not (notice := self._notice()):
            raise CallError(StatusCode.UNAVAILABLE, "the server is still preparing its catalogue")
        return notice.SerializeToString()

    async def _enrol(self, request: bytes) -> bytes:
        enrolment = calls.parse(pb.Enrolment, request)
        async with authenticating():
            await asyncio.to_thread(roster.enrol, self._state, enrolment.token, enrolment.identity)
        return b""

    async def _submit(self, request: bytes) -> bytes:
        if not self._intake:
            raise CallError(StatusCode.NOT_FOUND, "this server has no helper, and takes no uploads")
        return (await self._intake.submit(request)).SerializeToString()

    async def _recall(self, request: bytes) -> bytes:
        query = calls.parse(pb.Query, request)
        if not self.recall_index:
            raise CallError(StatusCode.FAILED_PRECONDITION, "this server does not offer recall")
        answer = await asyncio.to_thread(self.recall_index.answer, query.weights)
        return answer.SerializeToString()


@asynccontextmanager
async def authenticating() -> AsyncIterator[None]:
    """Give a refusal the status UNAUTHENTICATED."""
    try:
        yield
    except RefusalError as error:
        raise CallError(StatusCode.UNAUTHENTICATED, str(error)) from None
