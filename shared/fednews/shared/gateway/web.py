"""Serving HTTP and metrics, for the leader and the helper."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import uvicorn
from prometheus_client import CollectorRegistry, start_http_server
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp

from fednews.shared.errors import InputError
from fednews.shared.gateway import calls

MAX_CONNECTIONS = 10_000
BODY_SECONDS = 30.0
log = logging.getLogger("fednews")


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the command, which has more to stop than this server."""
        yield


@asynccontextmanager
async def listening(
    app: ASGIApp, address: str, certificate: Path | None, key: Path | None
) -> AsyncIterator[str]:
    """Serve an app while the block runs, and yield its URL. No address or request is logged."""
    host, port = calls.split_address(address)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}") from error
    # Connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=5,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        log_level="error",
    )
    server = _Server(config)
    url = f"{'https' if certificate else 'http'}://{host}:{listener.getsockname()[1]}"
    with listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield url
        finally:
            server.should_exit = True
            await serving


async def read_body(request: Request, limit: int) -> bytes:
    """Return a request's body, or refuse one that is too long or too slow."""
    too_long = HTTPException(413, f"a request may have at most {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_long
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > limit:
                    raise too_long
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the request did not arrive within {BODY_SECONDS:g} s") from None
    return bytes(body)


@contextmanager
def serving_metrics(registry: CollectorRegistry, address: str) -> Iterator[None]:
    """Let Prometheus scrape a registry over plain HTTP, while the block runs."""
    host, port = calls.split_address(address)
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise InputError(f"cannot serve metrics on {address}: {error.strerror}") from error
    log.info("Metrics at http://%s:%d/metrics", host, server.server_port)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
