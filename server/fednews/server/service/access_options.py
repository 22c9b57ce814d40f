"""The options of who may call a server, and how often."""

from pydantic import Field

from fednews.shared.configuration.options import Options


class AccessOptions(Options):
    """The limits on devices' calls."""

    owner = "Server"

    calls_per_second: int = Field(
        1000, ge=1, description="How many calls and files one address may ask for in a second."
    )
