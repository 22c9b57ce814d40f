"""The options of who may call a server, and how often."""

from urllib.parse import urlsplit

from pydantic import Field, field_validator

from fednews.shared.configuration.arguments import listed
from fednews.shared.configuration.options import Options

_USUAL_PORTS = {"http": 80, "https": 443}


class AccessOptions(Options):
    """The sites and devices that a server answers, and the limits on their calls."""

    owner = "Server"
    # These belong to one process, so the state folder does not remember them.
    command_settings = (
        *("state", "standby", "backup", "start_from", "public_logs"),
        *("listen", "http", "metrics", "certificate", "key", "helper_authority"),
        *("behind_proxy", "proxies"),
        *("catalog", "columns", "date_order", "vectors", "max_left_out"),
    )

    origins: str = Field(
        "",
        description="The websites whose pages may call, like https://news.example, with commas "
        "between them. A * allows all.",
    )
    open_enrolment: bool = Field(
        False, description="Let any device enrol without a token, for a site with no accounts."
    )
    enrolments_per_address: int = Field(
        100, ge=1, description="How many devices one address may enrol openly in an hour."
    )
    enrolments_per_hour: int = Field(
        20_000, ge=1, description="How many devices may enrol openly in an hour, in all."
    )
    calls_per_second: int = Field(
        1000, ge=1, description="How many calls and files one address may ask for in a second."
    )

    @field_validator("origins", mode="before")
    @classmethod
    def _as_browsers_send_them(cls, given: object) -> str:
        return ",".join(_origin(each) for each in listed("origins", given))

    @property
    def allowed_origins(self) -> list[str]:
        """The origins, each as it is spelled in a browser's Origin header."""
        return listed("origins", self.origins)


def _origin(text: str) -> str:
    """Return an origin in lower case, with no final slash and no port that goes without saying."""
    if text == "*":
        return text
    url = urlsplit(text)
    has_more = url.path.strip("/") or url.query or url.fragment or url.username
    if not (url.scheme and url.hostname) or has_more or "*" in text:
        raise ValueError(f"{text} must be a scheme and a host alone, like https://news.example")
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname.encode("idna").decode()
    if url.port in (None, _USUAL_PORTS.get(url.scheme)):
        return f"{url.scheme}://{host}"
    return f"{url.scheme}://{host}:{url.port}"
