"""The gateway's names, limits and addresses."""

import hashlib
import ipaddress
import re
from typing import TypeVar
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError, Message

from fednews.shared.errors import InputError, RefusalError
from fednews.shared.gateway import gateway_pb2 as pb

VERSION = 1
SERVICE = "fednews.v1.Gateway"
MAX_FILE_BYTES = 16_000_000
MAX_FRAME_BYTES = 300_000  # of all that a device sends; above the largest reply that a plan allows
MAX_LENGTH = 65_536  # of the vector
MAX_SLOTS = 100_000  # articles in one run of a graph
MAX_FILES_A_CALL = 16
MAX_WAIT_SECONDS = 3600.0
MAX_STAGE_SECONDS = 600.0
CHALLENGE_BYTES = 32
# Over HTTP, each call has a path, and each of gRPC's status codes has a number.
HTTP_PATHS = {
    "Look": "/v1/notice",
    "Fetch": "/v1/files",
    "Enrol": "/v1/enrolments",
    "Submit": "/v1/uploads",
    "Recall": "/v1/recalls",
}
HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "DEADLINE_EXCEEDED": 408,
    "ABORTED": 410,
    "OUT_OF_RANGE": 413,
    "FAILED_PRECONDITION": 422,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}
NOTICE_FILE = "notice"  # among the public files, it is the only one that changes
# A device that hears this reason may enrol again.
NOT_ENROLLED = "this device is not enrolled; it needs a token from the operator"
PROTOBUF = "application/x-protobuf"

Kind = TypeVar("Kind", bound=Message)


def file_name(content: bytes) -> bytes:
    """Return a public file's name, which is the SHA-256 hash of its content."""
    return hashlib.sha256(content).digest()


def signed_challenge(challenge: bytes) -> bytes:
    """Return the bytes that a device signs, to prove its identity when it asks to join."""
    return b"fednews v1 join" + challenge


def parse(kind: type[Kind], data: bytes) -> Kind:
    """Read a protobuf message of this kind, or raise RefusalError."""
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise RefusalError(f"the {kind.DESCRIPTOR.name} message is malformed") from error


def without_offers(notice: pb.Notice) -> pb.Notice:
    """Return a copy of a notice that names the feed's files, and invites no device to anything."""
    feed = pb.Notice()
    feed.CopyFrom(notice)
    feed.ClearField("offer")
    feed.ClearField("trend_offer")
    feed.ClearField("tasks")
    feed.ClearField("sealing_key")
    return feed


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port of `host:port`. An IPv6 host keeps its brackets."""
    match = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):([0-9]{1,5})", address.strip())
    if not match or int(match[2]) >= 2**16:
        raise InputError(f"{address!r} must be a host and a port, like news.example:443")
    return match[1], int(match[2])


def is_loopback(host: str) -> bool:
    """Return whether the host is this machine, going by its spelling alone."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def safe_url(name: str, address: str) -> str:
    """Return the argument `name` without a final slash. It must be https, or else on loopback."""
    try:
        url = urlsplit(address.strip())
        is_whole = bool(url.hostname) and url.port != 0 and not (url.query or url.fragment)
    except ValueError:
        is_whole = False
    if is_whole and (url.scheme == "https" or (url.scheme == "http" and is_local(address))):
        return address.strip().rstrip("/")
    raise InputError(f"{name} must be an https address, or http on loopback, and not {address!r}")


def is_local(url: str) -> bool:
    """Return whether a URL is on this machine."""
    return is_loopback(urlsplit(url.strip()).hostname or "")
