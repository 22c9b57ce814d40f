"""The helper's HTTP service: who may call, the three calls, its health and its metrics."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path

from google.protobuf.message import Message
from prometheus_client import CollectorRegistry, Counter, Gauge
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from fednews.helper import keys, tasks
from fednews.helper.state import HelperState
from fednews.shared.configuration.arguments import switch
from fednews.shared.errors import DismissalError, InputError, RefusalError, StorageError
from fednews.shared.gateway import calls, tls, web
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.sealing import leader_key, parse_key
from fednews.shared.uploads.verification import HELPER_PATHS, MAX_BATCH_BYTES

DEFAULT_ADDRESS = "127.0.0.1:8490"
TIDY_SECONDS = 3600.0
log = logging.getLogger("fednews")


def serve(
    folder: Path | str,
    listen: str = DEFAULT_ADDRESS,
    *,
    leader: str | None = None,
    certificate: Path | None = None,
    key: Path | None = None,
    behind_proxy: bool = False,
    signing_key: Path | None = None,
    metrics: str | None = None,
    tell: Callable[[str], None] = log.info,
    stop: threading.Event | None = None,
) -> None:
    """Run a helper until `stop` is set. `tell` is given its public key, and then its URL.

    `leader` is the key of the one server that may call, and is remembered. On loopback it may be
    left out, and then the first server that calls is the one. `behind_proxy` says that a proxy ends
    TLS, so that any address may go without it. Anyone may then be calling, also on loopback.
    """
    behind_proxy = switch("behind_proxy", behind_proxy)
    tls.check_listener(listen, certificate, key, behind_proxy)
    pinned = None if leader is None else parse_key("leader", leader)
    state = HelperState.open(Path(folder), signing_key)
    if pinned:
        state.pin_leader(pinned, replace=True)
    tell(f"Public key: {state.public_key.hex()}")
    host, _ = calls.split_address(listen)
    if not state.leader() and (behind_proxy or not calls.is_loopback(host)):
        cause = "anyone may call through a proxy" if behind_proxy else f"{host} is not loopback"
        raise InputError(
            f"{cause}, so give the leader's key as leader. The publisher finds it in "
            "`fednews status`"
        )
    service = _Service(state)

    async def run(stop: threading.Event) -> None:
        async with web.listening(service.app(), listen, certificate, key) as url:
            tell(f"Serving at {url}")
            tidy_at = 0.0
            while not stop.is_set():
                if time.monotonic() >= tidy_at:
                    await asyncio.to_thread(service.tidy)
                    tidy_at = time.monotonic() + TIDY_SECONDS
                await asyncio.sleep(0.1)

    with ExitStack() as cleanup:
        if metrics:
            cleanup.enter_context(web.serving_metrics(service.registry, metrics))
        asyncio.run(run(stop or threading.Event()))


class _Service:
    """Answers the leader. It never sees a device's address or identity."""

    def __init__(self, state: HelperState) -> None:
        self._state = state
        self.registry = CollectorRegistry()
        self._requests = Counter(
            "fednews_helper_requests", "Requests", ["call", "status"], registry=self.registry
        )
        self._uploads = Counter(
            "fednews_helper_uploads", "Uploads by verdict", ["verdict"], registry=self.registry
        )
        open_tasks = Gauge(
            "fednews_helper_open_tasks", "Tasks not yet released", registry=self.registry
        )
        open_tasks.set_function(self._count_open)

    def app(self) -> Starlette:
        """Return the routes."""
        works = {"keys": self._keys, "verify": self._verify, "release": self._release}
        routes = [
            Route(HELPER_PATHS[name], self._endpoint(name, work), methods=["POST"])
            for name, work in works.items()
        ]
        return Starlette(routes=[*routes, Route("/health", self._health)])

    def tidy(self) -> None:
        """Rotate the keys and erase old sums, also when no leader calls."""
        try:
            keys.current_keys(self._state)
            tasks.drop_old(self._state)
        except StorageError as error:
            log.error("Erasing old keys and sums failed: %s", error)

    def _endpoint(
        self, name: str, work: Callable[[bytes], Message]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            response: Response
            try:
                await asyncio.to_thread(self._authenticate, request)
                answer = await asyncio.to_thread(
                    work, await web.read_body(request, MAX_BATCH_BYTES)
                )
                response = Response(answer.SerializeToString(), media_type=calls.PROTOBUF)
            except HTTPException as error:
                response = PlainTextResponse(error.detail, error.status_code)
            except RefusalError as error:
                is_gone = isinstance(error, DismissalError)
                response = PlainTextResponse(str(error), 410 if is_gone else 400)
            except StorageError as error:
                log.error("%s", error)
                response = PlainTextResponse("the helper cannot use its state", 503)
            self._requests.labels(name, response.status_code).inc()
            return response

        return endpoint

    def _authenticate(self, request: Request) -> None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret:
            raise HTTPException(401, "only the leader may call, with its secret")
        caller = leader_key(secret)
        leader = self._state.leader()
        if not leader:
            leader = self._state.pin_leader(caller, replace=False)
            log.info("The first leader to call is the only one from now on: %s", caller.hex())
        if caller != leader:  # these are hashes, so the time of a comparison shows no secret
            raise HTTPException(401, "this helper serves another leader")

    def _keys(self, _: bytes) -> Message:
        return keys.current_keys(self._state)

    def _verify(self, body: bytes) -> Message:
        verdicts, counts = tasks.verify(self._state, calls.parse(pb.Batch, body))
        for verdict, count in counts.items():
            self._uploads.labels(verdict).inc(count)
        return verdicts

    def _release(self, body: bytes) -> Message:
        share = tasks.release(self._state, calls.parse(pb.Task, body))
        log.info("Released a task of %d uploads", share.uploads)
        return share

    def _health(self, _: Request) -> Response:
        try:
            self._count_open()
        except StorageError:
            return PlainTextResponse("the helper cannot use its state", 503)
        return PlainTextResponse("ok")

    def _count_open(self) -> float:
        with self._state.database.reading() as db:
            return tasks.count_open(db)
