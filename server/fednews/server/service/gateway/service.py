"""The calls that devices make, whatever carries them. Nothing here logs a device or an address."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from grpc import StatusCode

from fednews.server.service import notice_files
from fednews.server.service.gateway import callers
from fednews.server.service.gateway.enrolment import Enrolment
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
NO_FEED = "the server is still preparing its catalogue"


class Gateway:
    """Answers the calls that have one request and one answer.

    `notice` gives the present notice, once there is one. The running server sets `recall_index`.
    """

    def __init__(
        self,
        state: State,
        settings: ServiceSettings,
        notice: Callable[[], pb.Notice | None],
        proxies: callers.Networks = (),
    ) -> None:
        self.settings = settings
        self.notice = notice
        self.recall_index: RecallIndex | None = None
        self.counts: Counter[tuple[str, str]] = Counter()  # by method and status code
        self.unary = {  # each takes the request and its caller
            "Look": self._look,
            "Enrol": self._enrol,
            "Submit": self._submit,
            "Recall": self._recall,
        }
        self._state = state
        self._proxies = proxies
        self._enrolment = Enrolment(state, settings)
        self._rates = Rates(settings.calls_per_second)
        self._intake = Intake(state) if settings.uses_helper else None

    def caller(self, peer: str, forwarded_for: Iterable[str]) -> str:
        """Return whose limits a call counts against, given its X-Forwarded-For headers."""
        return callers.caller(peer, forwarded_for, self._proxies)

    def spend(self, caller: str, method: str, count: int = 1) -> None:
        """Count calls against the caller's address, and refuse them if it is over its rate."""
        if not self._rates.allow(caller, RECALL_CALLS if method == "Recall" else count):
            limit = self.settings.calls_per_second
            reason = f"this address is over the limit of {limit:,} calls a second"
            raise CallError(StatusCode.RESOURCE_EXHAUSTED, reason)

    async def file(self, name: bytes) -> bytes:
        """Return a public file."""
        try:
            return await asyncio.to_thread(self._state.file(name).read_bytes)
        except FileNotFoundError:
            raise CallError(StatusCode.NOT_FOUND, f"there is no file {name.hex()}") from None

    async def static_notice(self) -> tuple[bytes, float]:
        """Return the notice that lies among the public files, and when it was last confirmed."""
        path = notice_files.static_notice(self._state)
        try:
            return await asyncio.to_thread(path.read_bytes), path.stat().st_mtime
        except FileNotFoundError:
            raise CallError(StatusCode.UNAVAILABLE, NO_FEED) from None

    async def _look(self, request: bytes, _: str) -> bytes:
        calls.parse(pb.LookRequest, request)
        if not (notice := self.notice()):
            raise CallError(StatusCode.UNAVAILABLE, NO_FEED)
        return notice.SerializeToString()

    async def _enrol(self, request: bytes, caller: str) -> bytes:
        enrolment = calls.parse(pb.Enrolment, request)
        async with authenticating():
            await self._enrolment.enrol(enrolment.token, enrolment.identity, caller)
        return b""

    async def _submit(self, request: bytes, _: str) -> bytes:
        if not self._intake:
            raise CallError(StatusCode.NOT_FOUND, "this server has no helper, and takes no uploads")
        return (await self._intake.submit(request)).SerializeToString()

    async def _recall(self, request: bytes, _: str) -> bytes:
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
