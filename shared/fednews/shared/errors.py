"""Failures that a user can mend."""


class InputError(ValueError):
    """A file or a setting is wrong. The message names the cause and is shown as it is."""


class RefusalError(Exception):
    """One side will not act on a message. The reason never depends on clicks."""
