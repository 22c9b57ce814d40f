"""All that the SDK sends and receives, with its retries and its record of transfers."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import Message

from fednews.client.federation.mirror import Mirror, MirroredNotice
from fednews.client.federation.over_grpc import GrpcCalls
from fednews.client.federation.over_http import HttpCalls
from fednews.client.federation.statuses import NotEnrolledError
from fednews.shared.errors import DismissalError, NetworkError, RefusalError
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
    """The device's calls to one gateway, and to the mirror at `files`. Either may be missing.

    A `server` that is a URL is called over HTTP, and one that is `host:port` over gRPC.
    """

    def __init__(
        self, server: str | None, authority: Path | None, files: str | None, timeout: float
    ) -> None:
        self.closed = threading.Event()
        self.transfers: deque[Transfer] = deque(maxlen=1000)
        self.on_transfer: Callable[[Transfer], None] = lambda transfer: None
        self.silent_until = 0.0  # on the monotonic clock. No call starts earlier
        self.enrolment: pb.Enrolment | None = None  # to send again, if the server has forgotten it
        self.absence: NetworkError | None = None  # why the server did not give the last notice
        self._gateway: GrpcCalls | HttpCalls | None = None
        if server is not None and "://" in server:
            url = calls.safe_url("server", server)
            folder = url + calls.HTTP_PATHS["Fetch"]
            self._gateway = HttpCalls(url, folder, authority, timeout, self.closed)
        elif server is not None:
            self._gateway = GrpcCalls(server, authority, timeout, self.closed)
        self._mirror = Mirror(files, timeout, self.closed) if files else None
        self._heard_at = 0.0  # when the server itself last gave a notice
        self._heard = pb.Notice()

    @property
    def has_mirror(self) -> bool:
        """Whether there is a mirror, so that a feed does not need the server."""
        return self._mirror is not None

    def close(self) -> None:
        """End the calls that are under way."""
        self.closed.set()
        if self._gateway:
            self._gateway.close()

    def look(self, feed_only: bool = False) -> pb.Notice:
        """Ask for the notice, with which every exchange begins.

        Only the server's own has offers. A mirror's stands in for it while the server is away, and
        spares the server if it is fresh and the caller wants the `feed_only`.
        """
        time.sleep(max(0.0, self.silent_until - time.monotonic()))
        self.absence = None
        notice = self._fresh_from_mirror() if feed_only and self._gateway else None
        if notice is None:
            notice = self._from_server_or_else_mirror()
        if notice.version != calls.VERSION:
            raise RefusalError(f"the server speaks version {notice.version}; upgrade the app")
        return notice

    def enrol(self, token: str, identity: bytes) -> None:
        """Put the device's public identity key on the roster, in exchange for a token."""
        self.enrolment = pb.Enrolment(token=token, identity=identity)
        self._send_enrolment()

    def submit(self, upload: Upload, purpose: str) -> None:
        """Send an upload. A retry sends the same bytes, which are counted once."""
        what = f"shares of a vector for {purpose}"
        try:
            self._ask("Submit", upload, what)
        except NotEnrolledError:
            if not self._send_enrolment():
                raise
            self._ask("Submit", upload, what)

    def recall(self, query: pb.Query) -> pb.Recalled:
        """Send noised interests, and return the articles that the server finds for them.

        A retry sends the same bytes, and so costs no more privacy.
        """
        return calls.parse(pb.Recalled, self._ask("Recall", query, "noised interests"))

    def fetch(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        """Download public files, check each against its name, and return them by name."""

        def attempt() -> dict[bytes, bytes]:
            contents = self._download(names)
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
        gateway = self._server()
        if not isinstance(gateway, GrpcCalls):
            raise RefusalError("a cohort needs gRPC, so give the server as host:port")
        try:
            with gateway.stream(seconds) as (inbox, send):
                yield Conversation(inbox, send, self._note)
        except NotEnrolledError:
            if not self._send_enrolment():
                raise
            raise DismissalError("this device has enrolled again, for the next round") from None

    def _fresh_from_mirror(self) -> pb.Notice | None:
        """Return the mirror's notice, unless it is old, or older than one from the server."""
        with suppress(NetworkError):
            if self._mirror:
                copy = self._look_at(self._mirror)
                if copy.is_fresh and copy.modified >= self._heard_at:
                    return copy.notice
        return None

    def _from_server_or_else_mirror(self) -> pb.Notice:
        try:
            answer = self._ask("Look", pb.LookRequest(), "request for the notice")
        except NetworkError as error:
            if not self._mirror:
                raise
            self.absence = error
            return self._in_place_of_server(self._mirror)
        notice = calls.parse(pb.Notice, answer)
        self._heard = calls.without_offers(notice)
        self._heard_at = time.time()
        return notice

    def _in_place_of_server(self, mirror: Mirror) -> pb.Notice:
        try:
            copy = self._retrying(partial(self._look_at, mirror))
        except NetworkError as error:
            raise NetworkError(f"{self.absence}; {error}") from error
        # An older copy would take the feed back.
        return copy.notice if copy.modified >= self._heard_at else self._heard

    def _look_at(self, mirror: Mirror) -> MirroredNotice:
        copy = mirror.look()
        self._note("request for the notice", 0, copy.size)
        return copy

    def _download(self, names: Sequence[bytes]) -> list[bytes]:
        """Download from the mirror, or from the server what the mirror does not have yet."""
        if self._mirror:
            try:
                return self._mirror.fetch(names)
            except NetworkError:
                if self.absence or not self._gateway:
                    raise
        return self._server().fetch(names)

    def _send_enrolment(self) -> bool:
        """Enrol, and return whether there was a token to do it with."""
        if self.enrolment is None:
            return False
        self._ask("Enrol", self.enrolment, "token and public key")
        return True

    def _server(self) -> GrpcCalls | HttpCalls:
        if not self._gateway:
            raise NetworkError("this client was opened with files alone, and no server")
        return self._gateway

    def _ask(self, method: str, request: Message, what: str) -> bytes:
        """Make a call that has one answer. `what` describes it in the record of transfers."""
        data = request.SerializeToString()
        answer = self._retrying(partial(self._server().ask, method, data))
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
