"""The device's calls over gRPC. Each has a deadline, and a connection of its own."""

import queue
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import grpc

from fednews.client.federation.statuses import FETCH_TIMEOUTS, failure
from fednews.shared.errors import NetworkError, RefusalError
from fednews.shared.gateway import calls, tls
from fednews.shared.gateway import gateway_pb2 as pb

_BAD_CERTIFICATE = re.compile(r"certificate|hostname verification|peer name", re.IGNORECASE)


class GrpcCalls:
    """Calls to a gateway at `host:port`. They use TLS, unless on loopback with no `authority`."""

    def __init__(
        self, server: str, authority: Path | None, timeout: float, closed: threading.Event
    ) -> None:
        host, port = calls.split_address(server)
        self._server = f"{host}:{port}"
        self._timeout = timeout
        self._closed = closed
        self._options: list[tuple[str, int]] = [
            ("grpc.max_receive_message_length", calls.MAX_FILE_BYTES + 16),
            ("grpc.use_local_subchannel_pool", 1),  # so that a retry really dials again
            ("grpc.enable_http_proxy", int(not calls.is_loopback(host))),
        ]
        self._credentials = None
        if authority or not calls.is_loopback(host):
            trusted = tls.read_authority(authority) if authority else None
            self._credentials = grpc.ssl_channel_credentials(trusted)
        self._channels: set[grpc.Channel] = set()

    def close(self) -> None:
        """End the calls that are under way."""
        for channel in self._channels.copy():
            channel.close()

    def ask(self, method: str, request: bytes) -> bytes:
        """Make a call that has one answer."""
        with self._channel() as channel:
            call: Any = channel.unary_unary(f"/{calls.SERVICE}/{method}")
            return bytes(call(request, timeout=self._timeout))

    def fetch(self, names: Sequence[bytes]) -> list[bytes]:
        """Download public files."""
        with self._channel() as channel:
            call: Any = channel.unary_stream(f"/{calls.SERVICE}/Fetch")
            request = pb.FetchRequest(names=names).SerializeToString()
            files = call(request, timeout=FETCH_TIMEOUTS * self._timeout)
            return [calls.parse(pb.File, f).content for f in islice(files, len(names) + 1)]

    @contextmanager
    def stream(self, seconds: float) -> Iterator[tuple[Iterator[bytes], Callable[[bytes], None]]]:
        """Open the two-way stream of a cohort, and yield its inbox and the function that sends."""
        outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        with self._channel() as channel:
            call: Any = channel.stream_stream(f"/{calls.SERVICE}/Participate")
            try:
                yield call(iter(outbox.get, None), timeout=seconds + self._timeout), outbox.put
            finally:
                outbox.put(None)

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
            if self._closed.is_set():
                raise NetworkError("the client is closed")
            yield channel
        except grpc.RpcError as error:
            details = error.details() or ""
            code = error.code().name
            if code == "UNAVAILABLE" and _BAD_CERTIFICATE.search(details):
                reason = f"the certificate of {self._server} is not trusted: {details[:400]}"
                raise RefusalError(reason) from None
            raise failure(self._server, code, details) from None
        except ValueError:
            if self._closed.is_set():  # grpc's word for a channel that was closed meanwhile
                raise NetworkError("the client is closed") from None
            raise
        finally:
            self._channels.discard(channel)
            channel.close()
