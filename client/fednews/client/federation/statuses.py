"""What the server's status codes mean to a device, over gRPC or HTTP."""

from fednews.shared.errors import DismissalError, NetworkError, RefusalError
from fednews.shared.gateway.calls import NOT_ENROLLED

FETCH_TIMEOUTS = 12  # a download may take this many times as long as a small call
_TRANSIENT = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "CANCELLED", "INTERNAL"}


class NotEnrolledError(RefusalError):
    """The server does not know this device, for instance since it was restored from a backup."""


def failure(server: str, code: str, details: str) -> Exception:
    """Return the SDK's error for a status, which is given by its name in gRPC."""
    details = details[:400]
    if code in _TRANSIENT:
        return NetworkError(f"cannot reach {server}: {details}")
    if code == "ABORTED":
        return DismissalError(details)
    if code == "UNAUTHENTICATED" and details == NOT_ENROLLED:
        return NotEnrolledError(details)
    return RefusalError(details)
