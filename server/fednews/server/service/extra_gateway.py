"""`fednews gateway`: one more process that answers devices over HTTP, beside the one server.

It needs no torch, because it only reads what the server has published, and stores enrolments and
uploads. The rules for those are all in SQLite's transactions, so they hold across processes.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry
from starlette.types import Receive, Scope, Send

from fednews.server.service.endpoint import Endpoint, allow_many_connections
from fednews.server.service.gateway.metrics import PrometheusMetrics
from fednews.server.service.gateway.over_http import http_app
from fednews.server.service.gateway.service import Gateway
from fednews.server.service.notice_files import stored_notice
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, stored_settings
from fednews.server.service.troubles import Troubles
from fednews.shared.errors import InputError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway import web

REFRESH_SECONDS = 0.25
log = logging.getLogger("fednews")


def serve_gateway(
    folder: Path | str,
    endpoint: Endpoint,
    *,
    ready: Callable[[str], None] = lambda url: None,
    stop: threading.Event | None = None,
) -> None:
    """Serve the notice, files, enrolment and uploads at `endpoint.http`, until `stop` is set.

    It follows the options that the server has stored. `ready` is given its URL.
    """
    address = endpoint.http
    if not address:
        raise InputError("a gateway needs an address of its own as http, like 127.0.0.1:8481")
    app = _FollowingApp(State.open(folder), endpoint)
    allow_many_connections()

    async def run(stop: threading.Event) -> None:
        await app.refresh()
        async with web.listening(app, address, endpoint.certificate, endpoint.key) as url:
            ready(url)
            while not stop.is_set():
                await asyncio.sleep(REFRESH_SECONDS)
                await app.troubles.attempt("Following the server", app.refresh)

    with ExitStack() as cleanup:
        if endpoint.metrics:
            registry = CollectorRegistry()
            registry.register(app.metrics)
            cleanup.enter_context(web.serving_metrics(registry, endpoint.metrics))
        asyncio.run(run(stop or threading.Event()))


class _FollowingApp:
    """The HTTP gateway. It is made anew whenever the server starts with other options."""

    def __init__(self, state: State, endpoint: Endpoint) -> None:
        self._state = state
        self._notice: pb.Notice | None = None
        self._make_gateway = partial(
            Gateway, state, notice=lambda: self._notice, proxies=endpoint.trusted_proxies
        )
        self._gateway = self._make_gateway(self._settings())
        self._app = http_app(self._gateway)
        self.troubles = Troubles()
        self.metrics = PrometheusMetrics(state, self._gateway, [], self.troubles)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def refresh(self) -> None:
        """Read the notice and the options again."""
        self._notice = await asyncio.to_thread(stored_notice, self._state)
        settings = await asyncio.to_thread(self._settings)
        if settings != self._gateway.settings:
            self._gateway = await asyncio.to_thread(self._make_gateway, settings)
            self._app = http_app(self._gateway)
            self.metrics.gateway = self._gateway
            log.info("The server's options have changed, and this process follows them")

    def _settings(self) -> ServiceSettings:
        with self._state.database.reading() as db:
            return stored_settings(db)
