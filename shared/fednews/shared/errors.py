"""The errors that fednews raises: for bad input, for the network, and for a refusal."""


class InputError(ValueError):
    """A file or a setting is wrong. The message names the cause and is shown as it is."""


class StorageError(InputError):
    """A database cannot be read or written, for instance on a full disk. It is left as it was."""


class NetworkError(ConnectionError):
    """The server could not be reached, or what it sent was damaged. Trying later may work."""


class RefusalError(Exception):
    """One side will not act on a message. The reason never depends on clicks."""


class DismissalError(RefusalError):
    """The server has no round for this device just now. Nothing is wrong."""
