"""A reverse proxy, which is the only way from the network to the SuperLink.

Flower serves its Control API, which starts any code on every node and has no authentication, on the
same port as the nodes' API. So the SuperLink stays on loopback, and only the latter is passed on.
"""

import re
from http import HTTPStatus

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

MAX_BODY_BYTES = 64_000_000  # Flower cuts what it sends into pieces far smaller than this
_PER_HOP = {
    "host",
    "connection",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "upgrade",
}


def gate(link: httpx.AsyncClient) -> Starlette:
    """Return an app that passes the nodes' calls on to `link`, and refuses all others."""

    async def forward(request: Request) -> Response:
        call = request.path_params["call"]
        if not re.fullmatch(r"[a-z-]+", call):
            return Response(status_code=HTTPStatus.NOT_FOUND)
        length = request.headers.get("content-length", "")
        if not length.isdigit():
            return Response(status_code=HTTPStatus.LENGTH_REQUIRED)
        if int(length) > MAX_BODY_BYTES or "transfer-encoding" in request.headers:
            return Response(status_code=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        headers = [(name, value) for name, value in request.headers.items() if name not in _PER_HOP]
        try:
            reply = await link.post(
                f"/v1/fleet/{call}", content=await request.body(), headers=headers
            )
        except httpx.TransportError:
            return Response(status_code=HTTPStatus.SERVICE_UNAVAILABLE)  # nodes try again
        kept = {name: value for name, value in reply.headers.items() if name not in _PER_HOP}
        return Response(reply.content, reply.status_code, kept)

    return Starlette(routes=[Route("/v1/fleet/{call}", forward, methods=["POST"])])
