"""The gateway's calls over plain HTTP requests, for browsers, load balancers and caches."""

import re
from collections.abc import Awaitable, Callable

from grpc import StatusCode
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from fednews.server.service.gateway.errors import FAILURES, CallError
from fednews.server.service.gateway.service import Gateway
from fednews.shared.gateway import calls, web

_CODES = {status: code for code, status in calls.HTTP_STATUSES.items()}
_CACHING = {
    "Look": "public, max-age=5",
    "Fetch": "public, max-age=31536000, immutable",  # a file's name is its hash
}


def http_app(gateway: Gateway) -> Starlette:
    """Return the routes: GET for what is public, and POST for the rest."""
    paths = calls.HTTP_PATHS
    routes = [
        Route(paths["Look"], _endpoint(gateway, "Look")),
        Route(paths["Fetch"] + "/{name}", _endpoint(gateway, "Fetch")),
    ]
    for name in ("Enrol", "Submit", "Recall"):
        routes.append(Route(paths[name], _endpoint(gateway, name), methods=["POST"]))
    return Starlette(routes=routes)


def _endpoint(gateway: Gateway, name: str) -> Callable[[Request], Awaitable[Response]]:
    """Return a call's handler, which is rate-limited and counted, and gives errors a status."""

    async def endpoint(request: Request) -> Response:
        try:
            gateway.spend(request.client.host if request.client else "", name)
            answer = await _answer(gateway, name, request)
        except HTTPException as error:
            status = error.status_code
            reason = error.detail
        except FAILURES as error:
            failure = CallError.of(error)
            status = calls.HTTP_STATUSES[failure.code.name]
            reason = str(failure)
        else:
            gateway.counts[name, StatusCode.OK.name] += 1
            caching = {"cache-control": _CACHING.get(name, "no-store")}
            return Response(answer, headers=caching, media_type=calls.PROTOBUF)
        gateway.counts[name, _CODES[status]] += 1
        return PlainTextResponse(reason, status, {"cache-control": "no-store"})

    return endpoint


async def _answer(gateway: Gateway, name: str, request: Request) -> bytes:
    if name != "Fetch":
        return await gateway.unary[name](await web.read_body(request, calls.MAX_FRAME_BYTES))
    file = request.path_params["name"]
    if not re.fullmatch("[0-9a-f]{64}", file):
        raise CallError(StatusCode.NOT_FOUND, "a file's name has 64 hexadecimal digits")
    return await gateway.file(bytes.fromhex(file))
