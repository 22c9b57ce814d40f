"""All that the SDK sends and receives. Each call has a deadline and a connection of its own."""

import queue
import random
import re
import threading
import time
import urllib.request
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import Message

from fednews.shared.errors import DismissalError, InputError, NetworkError, RefusalError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb

TRIES = 3
FIRST_PAUSE = 0.5
FETCH_TIMEOUTS = 12  # a download may take this many times as long as a small call
_BYTES_PER_NAME = 34  # in a request for files: the hash, its tag and its length
_TRANSIENT = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "CANCELLED", "INTERNAL"}
_BAD_CERTIFICATE = re.compile(r"certificate|hostname verification|peer name", re.IGNORECASE)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Transfer:
    """The record of one exchange with the server, in bytes without HTTP/2's and TLS's headers."""

    time: datetime
    what: str
    sent: int
    received: int


class Connection:
    """The device's calls to one gateway, and to the CDN at `files` if there is one.

    It uses TLS unless the server is on loopback and no `authority` is given.
    """

    def __init__(
        self, server: str, authority: Path | None, files: str | None, timeout: float
    ) -> None:
        host, port = calls.split_address(server)
        self._server = f"{host}:{port}"
        self._files = files
        self._timeout = timeout
        self._options: list[tuple[str, int]] = [
            ("grpc.max_receive_message_length", calls.MAX_FILE_BYTES + 16),
            ("grpc.use_local_subchannel_pool", 1),  # so that a retry really dials again
            ("grpc.enable_http_proxy", int(not calls.is_loopback(host))),
        ]
        self._credentials = None
        if authority or not calls.is_loopback(host):
            trusted = _certificates(authority) if authority else None
            self._credentials = grpc.ssl_channel_credentials(trusted)
        if files and not _is_safe_address(files):
            raise InputError(f"files must be an https address, not {files!r}")
        self.closed = threading.Event()
        self.transfers: deque[Transfer] = deque(maxlen=1000)
        self._channels: set[grpc.Channel] = set()
        self.silent_until = 0.0  # on the monotonic clock. No call starts earlier

    def close(self) -> None:
        """End the calls that are under way."""
        self.closed.set()
        for channel in self._channels.copy():
            channel.close()

    def look(self) -> pb.Notice:
        """Ask for the notice, with which every exchange begins."""
        time.sleep(max(0.0, self.silent_until - time.monotonic()))
        answer = self._ask("Look", pb.LookRequest(), "request for the notice")
        notice = calls.parse(pb.Notice, answer)
        if notice.version != calls.VERSION:
            raise RefusalError(f"the server speaks version {notice.version}; upgrade the app")
        return notice

    def enrol(self, token: str, identity: bytes) -> None:
        """Put the device's public identity key on the roster, in exchange for a token."""
        self._ask("Enrol", pb.Enrolment(token=token, identity=identity), "token and public key")

    def recall(self, query: pb.Query) -> pb.Recalled:
        """Send noised interests, and return the articles that the server finds for them.

        A retry sends the same bytes, and so costs no more privacy.
        """
        return calls.parse(pb.Recalled, self._ask("Recall", query, "noised interests"))

    def fetch(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        """Download public files, check each against its name, and return them by name."""

        def attempt() -> dict[bytes, bytes]:
            contents = self._from_cdn(names) if self._files else self._from_gateway(names)
            if [calls.file_name(content) for content in contents] != list(names):
                raise NetworkError("a download was damaged: its hash is not its name")
            sent = _BYTES_PER_NAME * len(names)
            self._note("request for public files", sent, sum(map(len, contents)))
            return dict(zip(names, contents, strict=True))

        return self._retrying(attempt)

    @contextmanager
    def conversation(self, seconds: float) -> Iterator["Conversation"]:
        """Open the two-way stream of one round, for about `seconds` at most.

        It is never retried: a device that loses its connection has dropped out.
        """
        outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        with self._channel() as channel:
            call: Any = channel.stream_stream(f"/{calls.SERVICE}/Participate")
            try:
                inbox = call(iter(outbox.get, None), timeout=seconds + self._timeout)
                yield Conversation(inbox, outbox.put, self._note)
            finally:
                outbox.put(None)

    def _ask(self, method: str, request: Message, what: str) -> bytes:
        """Make a call that has one answer. `what` describes it in the record of transfers."""

        def attempt() -> bytes:
            with self._channel() as channel:
                call: Any = channel.unary_unary(f"/{calls.SERVICE}/{method}")
                answer: bytes = call(request.SerializeToString(), timeout=self._timeout)
            self._note(what, request.ByteSize(), len(answer))
            return answer

        return self._retrying(attempt)

    def _from_gateway(self, names: Sequence[bytes]) -> list[bytes]:
        with self._channel() as channel:
            call: Any = channel.unary_stream(f"/{calls.SERVICE}/Fetch")
            request = pb.FetchRequest(names=names).SerializeToString()
            files = call(request, timeout=FETCH_TIMEOUTS * self._timeout)
            return [calls.parse(pb.File, f).content for f in islice(files, len(names) + 1)]

    def _from_cdn(self, names: Sequence[bytes]) -> list[bytes]:
        deadline = time.monotonic() + FETCH_TIMEOUTS * self._timeout
        folder = str(self._files).rstrip("/")
        return [self._download(f"{folder}/{name.hex()}", deadline) for name in names]

    def _download(self, url: str, deadline: float) -> bytes:
        """Return a file's bytes. One that is too large is cut short, and so fails its hash."""
        content = bytearray()
        try:
            with urllib.request.urlopen(url, timeout=self._timeout) as response:
                while len(content) <= calls.MAX_FILE_BYTES:
                    part = response.read1(2**16)
                    if not part:
                        break
                    content += part
                    if time.monotonic() > deadline or self.closed.is_set():
                        raise TimeoutError("it took too long")
        except (OSError, HTTPException) as error:
            raise NetworkError(f"cannot download {url}: {error}") from error
        return bytes(content)

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        for tried in range(TRIES - 1):
            try:
                return attempt()
            except NetworkError:
                pause = FIRST_PAUSE * 2**tried * random.uniform(0.5, 1.5)
                if self.closed.wait(pause):
                    raise
        return attempt()

    @contextmanager
    def _channel(self) -> Iterator[grpc.Channel]:
        """Open a channel for one call, and turn gRPC's errors into the SDK's."""
        target = f"dns:///{self._server}"
        if self._credentials:
            channel = grpc.secure_channel(target, self._credentials, self._options)
        else:
            channel = grpc.insecure_channel(target, self._options)
        self._channels.add(channel)
        try:
            if self.closed.is_set():
                raise NetworkError("the client is closed")
            yield channel
        except grpc.RpcError as error:
            details = error.details() or ""
            raise self._explain(error.code().name, details[:400]) from None
        except ValueError:
            if self.closed.is_set():  # grpc's word for a channel that was closed meanwhile
                raise NetworkError("the client is closed") from None
            raise
        finally:
            self._channels.discard(channel)
            channel.close()

    def _explain(self, code: str, details: str) -> Exception:
        """Return the SDK's error for a gRPC status."""
        if code == "UNAVAILABLE" and _BAD_CERTIFICATE.search(details):
            return RefusalError(f"the certificate of {self._server} is not trusted: {details}")
        if code in _TRANSIENT:
            return NetworkError(f"cannot reach {self._server}: {details}")
        if code == "ABORTED":
            return DismissalError(details)
        return RefusalError(details)

    def _note(self, what: str, sent: int, received: int) -> None:
        self.transfers.append(Transfer(datetime.now(UTC), what, sent, received))


def _certificates(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the authority {path}: {error.strerror}") from error
    if b"BEGIN CERTIFICATE" not in content:
        raise InputError(f"{path} holds no certificate in PEM format")
    return content


def _is_safe_address(address: str) -> bool:
    try:
        url = urlsplit(address)
    except ValueError:
        return False
    if url.scheme == "http":
        return calls.is_loopback(url.hostname or "")
    return url.scheme == "https" and bool(url.hostname)


@dataclass
class Conversation:
    """The frames that a device and the gateway exchange in one round."""

    _inbox: Iterator[bytes]
    _put: Callable[[bytes], None]
    _note: Callable[[str, int, int], None]
    _received: int = 0  # bytes in the frame that the next one sent answers

    def receive(self) -> pb.Frame:
        """Wait for the server's next frame. It is empty if the server has finished."""
        data = next(self._inbox, b"")
        self._received = len(data)
        return calls.parse(pb.Frame, data)

    def send(self, what: str, frame: pb.Frame) -> None:
        """Send a frame. `what` describes it in the record of transfers."""
        self._put(frame.SerializeToString())
        self._note(what, frame.ByteSize(), self._received)
