"""The calls of gateway.proto over gRPC, which alone can carry the stages of a cohort."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from grpc import StatusCode

from fednews.server.service.gateway.callers import FORWARDED_FOR
from fednews.server.service.gateway.errors import FAILURES, CallError
from fednews.server.service.gateway.lobby import Call, Lobby
from fednews.server.service.gateway.service import Gateway, authenticating
from fednews.server.service.rounds.cohort import Guest
from fednews.server.service.settings import ServiceSettings
from fednews.shared.aggregation.framing import REPLIES
from fednews.shared.errors import DismissalError, RefusalError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb

Context = grpc.aio.ServicerContext[bytes, bytes]


class GrpcGateway:
    """The gateway's gRPC methods."""

    def __init__(self, gateway: Gateway, settings: ServiceSettings, lobbies: list[Lobby]) -> None:
        self._gateway = gateway
        self._settings = settings
        self._lobbies = lobbies

    def handler(self) -> grpc.GenericRpcHandler:
        """Return the handler of every call, for a gRPC server.

        Messages are parsed here and not by gRPC, so that a malformed one gets a clear answer.
        """
        methods: dict[str, Any] = {
            name: grpc.unary_unary_rpc_method_handler(self._guard(name, partial(self._unary, name)))
            for name in self._gateway.unary
        }
        methods["Fetch"] = grpc.unary_stream_rpc_method_handler(self._guard("Fetch", self._fetch))
        methods["Participate"] = grpc.stream_stream_rpc_method_handler(
            self._guard("Participate", self._participate)
        )
        return grpc.method_handlers_generic_handler(calls.SERVICE, methods)

    def _guard(self, name: str, method: Callable[[Any, Context], Awaitable[Any]]) -> Any:
        """Wrap a method so that it is rate-limited and counted, and errors get status codes."""

        async def guarded(request: Any, context: Context) -> Any:
            code = StatusCode.CANCELLED
            try:
                self._gateway.spend(self._caller(context), name)
                answer = await method(request, context)
                code = StatusCode.OK
                return answer
            except FAILURES as error:
                failure = CallError.of(error)
                code = failure.code
                context.set_code(code)
                context.set_details(str(failure))
                return None
            except grpc.aio.BaseError:  # the device has gone
                return None
            finally:
                self._gateway.counts[name, code.name] += 1

        return guarded

    async def _unary(self, name: str, request: bytes, context: Context) -> bytes:
        return await self._gateway.unary[name](request, self._caller(context))

    async def _fetch(self, request: bytes, context: Context) -> None:
        names = calls.parse(pb.FetchRequest, request).names
        if len(names) > calls.MAX_FILES_A_CALL or any(len(name) != 32 for name in names):
            raise RefusalError(f"ask for at most {calls.MAX_FILES_A_CALL} names, of 32 bytes each")
        self._gateway.spend(self._caller(context), "Fetch", len(names))
        for name in names:
            content = await self._gateway.file(name)
            async with asyncio.timeout(calls.MAX_STAGE_SECONDS):
                await context.write(pb.File(content=content).SerializeToString())

    async def _participate(self, _: object, context: Context) -> None:
        join = await self._authenticate(context)
        if not 0 < join.wait_seconds <= calls.MAX_WAIT_SECONDS:
            raise RefusalError(
                f"wait_seconds must be above 0, and at most {calls.MAX_WAIT_SECONDS:g}"
            )
        lobby, call = self._open_call(join.model)
        guest = Guest(join.identity, join.min_cohort, leaves=time.monotonic() + join.wait_seconds)
        with lobby.visit(guest):
            async with authenticating():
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

    def _caller(self, context: Context) -> str:
        """Return whose limits a call counts against. A peer is like ipv6:%5B::1%5D:40000."""
        _, _, peer = unquote(context.peer()).partition(":")
        metadata: Any = context.invocation_metadata() or ()
        forwarded_for = [value for key, value in metadata if key == FORWARDED_FOR]
        return self._gateway.caller(peer, forwarded_for)
