"""How a call ends when it fails, over gRPC or HTTP."""

from grpc import StatusCode

from fednews.shared.errors import DismissalError, RefusalError, StorageError


class CallError(Exception):
    """The end of a call with a gRPC status code, and a reason for the device."""

    def __init__(self, code: StatusCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code

    @classmethod
    def of(cls, error: Exception) -> "CallError":
        """Return the status for any of FAILURES."""
        if isinstance(error, CallError):
            return error
        if isinstance(error, StorageError):
            return cls(StatusCode.UNAVAILABLE, "the server cannot use its state")
        if isinstance(error, TimeoutError):
            return cls(StatusCode.ABORTED, "the device answered too late")
        is_dismissal = isinstance(error, DismissalError)
        return cls(StatusCode.ABORTED if is_dismissal else StatusCode.INVALID_ARGUMENT, str(error))


FAILURES = (CallError, RefusalError, StorageError, TimeoutError)
