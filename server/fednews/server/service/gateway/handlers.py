"""The calls of gateway.proto. Nothing here logs a device, an address or a message."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from grpc import StatusCode

from fednews.server.service import roster
from fednews.server.service.gateway.lobby import Call, Lobby
from fednews.server.service.gateway.rates import Rates
from fednews.server.service.gateway.recall import RecallIndex
from fednews.server.service.rounds.cohort import Guest
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.shared.aggregation.framing import REPLIES
from fednews.shared.errors import DismissalError, RefusalError, StorageError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb

Context = grpc.aio.ServicerContext[bytes, bytes]
RECALL_CALLS = 15  # what a search counts for, in an address's rate


class CallError(Exception):
    """The end of a call with a gRPC status code, and a reason for the device."""

    def __init__(self, code: StatusCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Gateway:
    """Answers devices' calls. The running server sets `notice`, `trends` and `recall`."""

    def __init__(self, state: State, settings: ServiceSettings, lobbies: list[Lobby]) -> None:
        self.notice: pb.Notice | None = None  # once there is something to serve
        self.trends = b""  # the name of the latest file of trends
        self.recall: RecallIndex | None = None
        self.counts: Counter[tuple[str, str]] = Counter()  # by method and status code
        self._state = state
        self._settings = settings
        self._lobbies = lobbies  # of training, and then of trending
        self._rates = Rates(settings.calls_per_second)

    def handler(self) -> grpc.GenericRpcHandler:
        """Return the handler of every call, for a gRPC server.

        Messages are parsed here and not by gRPC, so that a malformed one gets a clear answer.
        """
        methods: dict[str, Any] = {
            "Look": grpc.unary_unary_rpc_method_handler(self._guard("Look", self._look)),
            "Fetch": grpc.unary_stream_rpc_method_handler(self._guard("Fetch", self._fetch)),
            "Enrol": grpc.unary_unary_rpc_method_handler(self._guard("Enrol", self._enrol)),
            "Recall": grpc.unary_unary_rpc_method_handler(self._guard("Recall", self._recall)),
            "Participate": grpc.stream_stream_rpc_method_handler(
                self._guard("Participate", self._participate)
            ),
        }
        return grpc.method_handlers_generic_handler(calls.SERVICE, methods)

    def _guard(self, name: str, method: Callable[[Any, Context], Awaitable[Any]]) -> Any:
        """Wrap a method so that it is rate-limited and counted, and errors get status codes."""

        async def guarded(request: Any, context: Context) -> Any:
            code = StatusCode.CANCELLED
            try:
                self._spend(context, 1)
                answer = await method(request, context)
                code = StatusCode.OK
                return answer
            except CallError as error:
                code = error.code
                reason = str(error)
            except RefusalError as error:
                dismissed = isinstance(error, DismissalError)
                code = StatusCode.ABORTED if dismissed else StatusCode.INVALID_ARGUMENT
                reason = str(error)
            except TimeoutError:
                code = StatusCode.ABORTED
                reason = "the device answered too late"
            except StorageError:
                code = StatusCode.UNAVAILABLE
                reason = "the server cannot use its state"
            except grpc.aio.BaseError:  # the device has gone
                return None
            finally:
                self.counts[name, code.name] += 1
            context.set_code(code)
            context.set_details(reason)
            return None

        return guarded

    async def _look(self, request: bytes, _: Context) -> bytes:
        calls.parse(pb.LookRequest, request)
        if not self.notice:
            raise CallError(StatusCode.UNAVAILABLE, "the server is still preparing its catalogue")
        notice = pb.Notice()
        notice.CopyFrom(self.notice)
        notice.trends = self.trends
        training, trending = (lobby.call for lobby in self._lobbies)
        if training and training.name == notice.model:
            notice.MergeFrom(training.offer)
        if trending and trending.room >= self._settings.min_cohort:
            notice.MergeFrom(trending.offer)
        return notice.SerializeToString()

    async def _fetch(self, request: bytes, context: Context) -> None:
        names = calls.parse(pb.FetchRequest, request).names
        if len(names) > calls.MAX_FILES_A_CALL or any(len(name) != 32 for name in names):
            raise RefusalError(f"ask for at most {calls.MAX_FILES_A_CALL} names, of 32 bytes each")
        self._spend(context, len(names))
        for name in names:
            try:
                content = await asyncio.to_thread(self._state.file(name).read_bytes)
            except FileNotFoundError:
                raise CallError(StatusCode.NOT_FOUND, f"there is no file {name.hex()}") from None
            async with asyncio.timeout(calls.MAX_STAGE_SECONDS):
                await context.write(pb.File(content=content).SerializeToString())

    async def _recall(self, request: bytes, context: Context) -> bytes:
        query = calls.parse(pb.Query, request)
        if not self.recall:
            raise CallError(StatusCode.FAILED_PRECONDITION, "this server does not offer recall")
        self._spend(context, RECALL_CALLS)
        answer = await asyncio.to_thread(self.recall.answer, query.weights)
        return answer.SerializeToString()

    async def _enrol(self, request: bytes, _: Context) -> bytes:
        enrolment = calls.parse(pb.Enrolment, request)
        async with _authenticating():
            await asyncio.to_thread(roster.enrol, self._state, enrolment.token, enrolment.identity)
        return b""

    async def _participate(self, _: object, context: Context) -> None:
        join = await self._authenticate(context)
        if not 0 < join.wait_seconds <= calls.MAX_WAIT_SECONDS:
            raise RefusalError(
                f"wait_seconds must be above 0, and at most {calls.MAX_WAIT_SECONDS:g}"
            )
        lobby, call = self._open_call(join.model)
        guest = Guest(join.identity, join.min_cohort, leaves=time.monotonic() + join.wait_seconds)
        with lobby.visit(guest):
            async with _authenticating():
                has_turn = await asyncio.to_thread(call.has_turn, join.identity)
            if not has_turn:
                raise DismissalError("this device has had its turns for now")
            lobby.admit(guest, call)
            await self._relay_stages(guest, context)

    def _open_call(self, name: bytes) -> tuple[Lobby, Call]:
        """Return the open round or window that has this name, after its lobby."""
        for lobby in self._lobbies:
            if lobby.call and lobby.call.name == name:
                return lobby, lobby.call
        raise DismissalError("the round has closed")

    async def _relay_stages(self, guest: Guest, context: Context) -> None:
        """Pass each request of secure aggregation to the device, and its reply to the cohort."""
        for _ in REPLIES:
            request = await guest.inbox.get()
            if isinstance(request, str):
                raise DismissalError(request)
            reply = await self._ask(context, pb.Frame(stage=request))
            assert guest.cohort
            guest.cohort.receive(guest, reply.stage)

    async def _authenticate(self, context: Context) -> pb.Join:
        """Return the device's request to join, once it has signed a fresh challenge."""
        challenge = os.urandom(calls.CHALLENGE_BYTES)
        join = (await self._ask(context, pb.Frame(challenge=challenge))).join
        try:
            identity = Ed25519PublicKey.from_public_bytes(join.identity)
            identity.verify(join.signature, calls.signed_challenge(challenge))
        except (InvalidSignature, ValueError):
            raise CallError(StatusCode.UNAUTHENTICATED, "the challenge is not signed") from None
        return join

    async def _ask(self, context: Context, frame: pb.Frame) -> pb.Frame:
        async with asyncio.timeout(self._settings.stage_timeout):
            await context.write(frame.SerializeToString())
            data = await context.read()
        if not isinstance(data, bytes):
            raise DismissalError("the device has left")
        return calls.parse(pb.Frame, data)

    def _spend(self, context: Context, count: int) -> None:
        """Count calls against the caller's address, and refuse them if it is over its rate."""
        if not self._rates.allow(context.peer(), count):
            limit = self._settings.calls_per_second
            reason = f"this address is over the limit of {limit:,} calls a second"
            raise CallError(StatusCode.RESOURCE_EXHAUSTED, reason)


@asynccontextmanager
async def _authenticating() -> AsyncIterator[None]:
    """Give a refusal the status UNAUTHENTICATED."""
    try:
        yield
    except RefusalError as error:
        raise CallError(StatusCode.UNAUTHENTICATED, str(error)) from None
