"""Where the server listens."""

from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import grpc

from fednews.server.service.gateway.callers import Networks, read_proxies
from fednews.shared.configuration.arguments import switch
from fednews.shared.configuration.sources import read_toml
from fednews.shared.errors import InputError
from fednews.shared.gateway import calls, tls

DEFAULT_ADDRESS = "127.0.0.1:8470"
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
    """The addresses that the server listens on, and its TLS files.

    Only loopback may go without TLS, unless the operator says that it is `behind_proxy`.
    """

    listen: str = DEFAULT_ADDRESS
    certificate: Path | None = None
    key: Path | None = None
    metrics: str | None = None  # the address for Prometheus
    http: str | None = None  # the address for the same calls over HTTP
    helper_authority: Path | None = None  # certificates to trust for the helper
    behind_proxy: bool = False  # whether a proxy ends TLS
    proxies: str = ""  # the addresses and networks whose X-Forwarded-For is believed

    def __post_init__(self) -> None:
        switch("behind_proxy", self.behind_proxy)
        if self.trusted_proxies and not self.behind_proxy:
            raise InputError("proxies are believed only by a server that has behind_proxy set")
        for address in filter(None, [self.listen, self.http]):
            tls.check_listener(address, self.certificate, self.key, self.behind_proxy)
        if self.metrics:
            calls.split_address(self.metrics)
        if self.helper_authority:
            tls.read_authority(self.helper_authority)

    @classmethod
    def in_file(cls, file: Path | str | None) -> Self:
        """Return the endpoint that a TOML file of settings describes, or else the default one."""
        table = read_toml(Path(file)) if file else {}
        given = {each.name: table[each.name] for each in fields(cls) if each.name in table}
        for name in given.keys() & {"listen", "http", "metrics"}:
            given[name] = str(given[name])  # so that a bare port is refused as an address
        for name in given.keys() & {"certificate", "key", "helper_authority"}:
            given[name] = Path(str(given[name]))
        return cls(**given)

    @property
    def trusted_proxies(self) -> Networks:
        """The networks that `proxies` names."""
        return read_proxies(self.proxies)

    def http_address(self, is_needed: bool) -> str | None:
        """Return where to serve HTTP. A server that needs to does so without being told."""
        if self.http or not is_needed:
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


def allow_many_connections() -> None:
    """Raise the limit on open files. Each waiting device holds one, and 1,024 is too few."""
    with suppress(ImportError, ValueError, OSError):  # not every system has it, or allows it
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
