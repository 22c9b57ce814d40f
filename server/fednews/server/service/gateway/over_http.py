"""The gateway's calls over plain HTTP requests, for browsers, load balancers and caches."""

import re
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from functools import partial

from grpc import StatusCode
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from fednews.server.service.gateway.callers import FORWARDED_FOR
from fednews.server.service.gateway.errors import FAILURES, CallError
from fednews.server.service.gateway.service import Gateway
from fednews.shared.gateway import calls, web

PREFLIGHT_SECONDS = 86_400  # browsers may keep one for less
_CODES = {status: code for code, status in calls.HTTP_STATUSES.items()}
_NO_STORE = {"cache-control": "no-store"}
# Takes the gateway, the request and its caller.
Answer = Callable[[Gateway, Request, str], Awaitable[Response]]


def http_app(gateway: Gateway) -> Starlette:
    """Return the routes: GET for what is public, and POST for the rest."""
    paths = calls.HTTP_PATHS
    files = paths["Fetch"]
    routes = [
        Route(paths["Look"], _endpoint(gateway, "Look", _notice)),
        Route(f"{files}/{calls.NOTICE_FILE}", _endpoint(gateway, "Fetch", _static_notice)),
        Route(files + "/{name}", _endpoint(gateway, "Fetch", _file)),
        Route("/health", partial(_health, gateway)),
    ]
    for name in ("Enrol", "Submit", "Recall"):
        endpoint = _endpoint(gateway, name, partial(_posted, name))
        routes.append(Route(paths[name], endpoint, methods=["POST"]))
    across_origins = Middleware(
        CORSMiddleware,
        allow_origins=gateway.settings.allowed_origins,
        allow_methods=["GET", "HEAD", "POST"],
        allow_headers=["if-none-match"],
        expose_headers=["date", "etag"],
        max_age=PREFLIGHT_SECONDS,
    )
    return Starlette(routes=routes, middleware=[across_origins])


def _endpoint(
    gateway: Gateway, name: str, answer: Answer
) -> Callable[[Request], Awaitable[Response]]:
    """Return a call's handler, which is rate-limited and counted, and gives errors a status."""
    origins = gateway.settings.allowed_origins

    async def endpoint(request: Request) -> Response:
        try:
            peer = request.client.host if request.client else ""
            caller = gateway.caller(peer, request.headers.getlist(FORWARDED_FOR))
            gateway.spend(caller, name)
            _check_origin(request, origins)
            response = await answer(gateway, request, caller)
        except HTTPException as error:
            status = error.status_code
            reason = error.detail
        except FAILURES as error:
            failure = CallError.of(error)
            status = calls.HTTP_STATUSES[failure.code.name]
            reason = str(failure)
        else:
            gateway.counts[name, StatusCode.OK.name] += 1
            return response
        gateway.counts[name, _CODES[status]] += 1
        return PlainTextResponse(reason, status, _NO_STORE)

    return endpoint


def _check_origin(request: Request, origins: list[str]) -> None:
    """Refuse a page of another site. CORS alone would only hide the answer to its request."""
    origin = request.headers.get("origin")
    is_own_page = request.headers.get("sec-fetch-site") == "same-origin"
    if origin and not (is_own_page or origin in origins or "*" in origins):
        reason = "this page's origin is not among the server's origins"
        raise CallError(StatusCode.PERMISSION_DENIED, reason)


async def _health(gateway: Gateway, _: Request) -> Response:
    """Tell a load balancer whether this process has a feed to serve."""
    if gateway.notice():
        return PlainTextResponse("ok", headers=_NO_STORE)
    return PlainTextResponse("there is no feed yet", 503, _NO_STORE)


async def _posted(name: str, gateway: Gateway, request: Request, caller: str) -> Response:
    body = await web.read_body(request, calls.MAX_FRAME_BYTES)
    answer = await gateway.unary[name](body, caller)
    return Response(answer, headers=_NO_STORE, media_type=calls.PROTOBUF)


async def _notice(gateway: Gateway, request: Request, caller: str) -> Response:
    content = await gateway.unary["Look"](b"", caller)
    return _public(request, content, calls.file_name(content), "max-age=5")


async def _static_notice(gateway: Gateway, request: Request, _: str) -> Response:
    """Answer as a static host would, so that a CDN can take the folder of files from here."""
    content, modified = await gateway.static_notice()
    response = _public(request, content, calls.file_name(content), "max-age=60")
    response.headers["last-modified"] = formatdate(modified, usegmt=True)
    return response


async def _file(gateway: Gateway, request: Request, _: str) -> Response:
    digits = request.path_params["name"]
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise CallError(StatusCode.NOT_FOUND, "a file's name has 64 hexadecimal digits")
    name = bytes.fromhex(digits)
    return _public(request, await gateway.file(name), name, "max-age=31536000, immutable")


def _public(request: Request, content: bytes, digest: bytes, freshness: str) -> Response:
    """Return an answer that any cache may keep, or 304 if the caller has it already."""
    tag = f'"{digest.hex()}"'
    headers = {"cache-control": f"public, {freshness}", "etag": tag}
    if "origin" not in request.headers:
        headers["vary"] = "Origin"  # or a cache would give pages this copy, with no CORS headers
    if tag in request.headers.get("if-none-match", ""):  # which may list several, or weak ones
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=calls.PROTOBUF)
