"""What the server's status codes mean to a device, over gRPC or HTTP."""

from fednews.shared.errors import DismissalError, NetworkError, RefusalError

FETCH_TIMEOUTS = 12  # a download may take this many times as long as a small call
_TRANSIENT = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "CANCELLED", "INTERNAL"}


def failure(server: str, code: str, details: str) -> Exception:
    """Return the SDK's error for a status, which is given by its name in gRPC."""
    details = details[:400]
    if code in _TRANSIENT:
        return NetworkError(f"cannot reach {server}: {details}")
    if code == "ABORTED":
        return DismissalError(details)
    return RefusalError(details)
