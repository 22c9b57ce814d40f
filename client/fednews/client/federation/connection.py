"""All that the SDK sends and receives, with its retries and its record of transfers."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import Message

from fednews.client.federation.over_grpc import GrpcCalls
from fednews.client.federation.over_http import HttpCalls
from fednews.shared.errors import NetworkError, RefusalError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.uploads.uploads_pb2 import Upload

TRIES = 3
FIRST_PAUSE = 0.5
_BYTES_PER_NAME = 34  # in a request for files: the hash, its tag and its length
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

    A `server` that is a URL is called over HTTP, and one that is `host:port` over gRPC.
    """

    def __init__(
        self, server: str, authority: Path | None, files: str | None, timeout: float
    ) -> None:
        self.closed = threading.Event()
        self.transfers: deque[Transfer] = deque(maxlen=1000)
        self.on_transfer: Callable[[Transfer], None] = lambda transfer: None
        self.silent_until = 0.0  # on the monotonic clock. No call starts earlier
        self._gateway: GrpcCalls | HttpCalls
        if "://" in server:
            url = calls.safe_url("server", server)
            folder = url + calls.HTTP_PATHS["Fetch"]
            self._gateway = HttpCalls(url, folder, authority, timeout, self.closed)
        else:
            self._gateway = GrpcCalls(server, authority, timeout, self.closed)
        self._files = self._gateway
        if files:
            folder = calls.safe_url("files", files)
            self._files = HttpCalls(folder, folder, None, timeout, self.closed)

    def close(self) -> None:
        """End the calls that are under way."""
        self.closed.set()
        self._gateway.close()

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

    def submit(self, upload: Upload, purpose: str) -> None:
        """Send an upload. A retry sends the same bytes, which are counted once."""
        self._ask("Submit", upload, f"shares of a vector for {purpose}")

    def recall(self, query: pb.Query) -> pb.Recalled:
        """Send noised interests, and return the articles that the server finds for them.

        A retry sends the same bytes, and so costs no more privacy.
        """
        return calls.parse(pb.Recalled, self._ask("Recall", query, "noised interests"))

    def fetch(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        """Download public files, check each against its name, and return them by name."""

        def attempt() -> dict[bytes, bytes]:
            contents = self._files.fetch(names)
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
        if not isinstance(self._gateway, GrpcCalls):
            raise RefusalError("a cohort needs gRPC, so give the server as host:port")
        with self._gateway.stream(seconds) as (inbox, send):
            yield Conversation(inbox, send, self._note)

    def _ask(self, method: str, request: Message, what: str) -> bytes:
        """Make a call that has one answer. `what` describes it in the record of transfers."""
        data = request.SerializeToString()
        answer = self._retrying(lambda: self._gateway.ask(method, data))
        self._note(what, len(data), len(answer))
        return answer

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        for tried in range(TRIES - 1):
            try:
                return attempt()
            except NetworkError:
                pause = FIRST_PAUSE * 2**tried * random.uniform(0.5, 1.5)
                if self.closed.wait(pause):
                    raise
        return attempt()

    def _note(self, what: str, sent: int, received: int) -> None:
        transfer = Transfer(datetime.now(UTC), what, sent, received)
        self.transfers.append(transfer)
        self.on_transfer(transfer)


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
