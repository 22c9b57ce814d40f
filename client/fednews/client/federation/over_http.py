"""The device's calls as plain HTTP requests, to a gateway or to a host of its public files."""

import ssl
import threading
import time
import urllib.request
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError, URLError

from fednews.client.federation.statuses import FETCH_TIMEOUTS, failure
from fednews.shared.errors import NetworkError, RefusalError
from fednews.shared.gateway import calls, tls

_CODES = {status: code for code, status in calls.HTTP_STATUSES.items()}


class Download(NamedTuple):
    """An answer's bytes, and its Last-Modified in seconds since 1970, or 0 if it has none."""

    content: bytes
    modified: float


class HttpCalls:
    """Calls to the gateway at `url`, whose public files are in the folder `files`."""

    def __init__(
        self, url: str, files: str, authority: Path | None, timeout: float, closed: threading.Event
    ) -> None:
        self._url = url
        self._files = files
        self._trusted = tls.read_authority(authority).decode() if authority else None
        self._timeout = timeout
        self._closed = closed

    def close(self) -> None:
        """Do nothing: a request ends at its next read once the connection is marked closed."""

    def ask(self, method: str, request: bytes) -> bytes:
        """Make a call that has one answer. Only the notice is fetched with no body."""
        url = self._url + calls.HTTP_PATHS[method]
        try:
            body = None if method == "Look" else request
            return self._request(url, body, deadline=time.monotonic() + self._timeout).content
        except HTTPError as error:
            with error:
                code = _CODES.get(error.code, "UNAVAILABLE")
                raise failure(self._url, code, error.read(400).decode(errors="replace")) from None

    def fetch(self, names: Sequence[bytes]) -> list[bytes]:
        """Download public files."""
        deadline = time.monotonic() + FETCH_TIMEOUTS * self._timeout
        return [self.download(name.hex(), deadline).content for name in names]

    def download(self, file: str, deadline: float | None = None) -> Download:
        """Download one file of the folder, by a `deadline` on the monotonic clock."""
        deadline = deadline or time.monotonic() + self._timeout
        try:
            return self._request(f"{self._files}/{file}", None, deadline)
        except HTTPError as error:
            with error:
                raise NetworkError(f"cannot download {error.url}: {error}") from None

    def _request(self, url: str, body: bytes | None, deadline: float) -> Download:
        """Return an answer. One that is too large is cut short, and so fails its checks."""
        if self._closed.is_set():
            raise NetworkError("the client is closed")
        headers = {"user-agent": "fednews"} | ({"content-type": calls.PROTOBUF} if body else {})
        request = urllib.request.Request(url, body, headers)
        content = bytearray()
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                modified = parsedate_tz(response.headers.get("last-modified"))
                while len(content) <= calls.MAX_FILE_BYTES and (part := response.read1(2**16)):
                    content += part
                    if time.monotonic() > deadline or self._closed.is_set():
                        raise TimeoutError("it took too long")
        except HTTPError:
            raise
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise RefusalError(f"the certificate of {url} is not trusted: {cause}") from None
            raise NetworkError(f"cannot reach {url}: {cause}") from error
        return Download(bytes(content), mktime_tz(modified) if modified else 0)

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        handlers: list[urllib.request.BaseHandler] = []
        if self._url.lower().startswith("https"):
            context = ssl.create_default_context(cadata=self._trusted)
            handlers.append(urllib.request.HTTPSHandler(context=context))
        if calls.is_local(self._url):
            handlers.append(urllib.request.ProxyHandler({}))  # a proxy would not reach loopback
        return urllib.request.build_opener(*handlers)
