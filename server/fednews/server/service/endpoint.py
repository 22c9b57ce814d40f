"""Where the server listens."""

from dataclasses import dataclass
from pathlib import Path

import grpc

from fednews.shared.errors import InputError
from fednews.shared.gateway import calls, tls

HTTP_PORT_OFFSET = 10
OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.max_receive_message_length", calls.MAX_FRAME_BYTES),
    ("grpc.max_concurrent_streams", 8),  # on one connection; a proxy opens more
    ("grpc.max_connection_idle_ms", 60_000),
    # Finds devices that vanished while they waited, before they are given a seat.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A whole cohort may call at once.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
]


@dataclass(frozen=True)
class Endpoint:
    """The addresses that the server listens on, and its TLS files. Only loopback may go without."""

    listen: str = "127.0.0.1:8470"
    certificate: Path | None = None
    key: Path | None = None
    metrics: str | None = None  # the address for Prometheus
    http: str | None = None  # the address for the same calls over HTTP
    helper_authority: Path | None = None  # certificates to trust for the helper

    def __post_init__(self) -> None:
        for address in filter(None, [self.listen, self.http]):
            tls.check_listener(address, self.certificate, self.key)
        if self.metrics:
            calls.split_address(self.metrics)
        if self.helper_authority:
            tls.read_authority(self.helper_authority)

    def http_address(self, takes_uploads: bool) -> str | None:
        """Return where to serve HTTP. A server that takes uploads does so without being told."""
        if self.http or not takes_uploads:
            return self.http
        host, port = calls.split_address(self.listen)
        return f"{host}:{port + HTTP_PORT_OFFSET if port else 0}"

    def bind(self, server: grpc.aio.Server) -> str:
        """Make `server` listen, and return its address, with the port chosen if it was 0."""
        host, port = calls.split_address(self.listen)
        try:
            if self.certificate and self.key:
                pair = self.key.read_bytes(), self.certificate.read_bytes()
                port = server.add_secure_port(f"{host}:{port}", grpc.ssl_server_credentials([pair]))
            else:
                port = server.add_insecure_port(f"{host}:{port}")
        except RuntimeError as error:
            raise InputError(f"cannot listen on {self.listen}; is the port in use?") from error
        return f"{host}:{port}"
