"""Where the server listens."""

from dataclasses import dataclass
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fednews.shared.errors import InputError
from fednews.shared.gateway import calls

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

    def __post_init__(self) -> None:
        host, _ = calls.split_address(self.listen)
        if self.metrics:
            calls.split_address(self.metrics)
        if bool(self.certificate) != bool(self.key):
            raise InputError("TLS needs both a certificate and a key")
        if not (self.certificate or calls.is_loopback(host)):
            raise InputError(
                f"{host} is not loopback, so it needs TLS: give a certificate and a key"
            )
        self._credentials()  # to refuse bad files before anything starts

    def bind(self, server: grpc.aio.Server) -> str:
        """Make `server` listen, and return its address, with the port chosen if it was 0."""
        host, port = calls.split_address(self.listen)
        try:
            if credentials := self._credentials():
                port = server.add_secure_port(f"{host}:{port}", credentials)
            else:
                port = server.add_insecure_port(f"{host}:{port}")
        except RuntimeError as error:
            raise InputError(f"cannot listen on {self.listen}; is the port in use?") from error
        return f"{host}:{port}"

    def _credentials(self) -> grpc.ServerCredentials | None:
        if not (self.certificate and self.key):
            return None
        chain = self.certificate.read_bytes()
        key = self.key.read_bytes()
        try:
            certified = x509.load_pem_x509_certificate(chain).public_key()
            own = load_pem_private_key(key, password=None).public_key()
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{self.certificate} and {self.key} must be PEM files, with no password"
            ) from error
        if certified != own:
            raise InputError(f"{self.key} is not the key of {self.certificate}")
        return grpc.ssl_server_credentials([(key, chain)])
