"""The options of how a server keeps its catalogue up to date."""

from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from fednews.server.config.durations import Duration, duration
from fednews.shared.configuration.options import Options
from fednews.shared.configuration.plugins import as_address, is_address
from fednews.shared.gateway.article import is_web_address

NEVER = "never"


class CatalogueOptions(Options):
    """Where new articles come from, and when old ones leave."""

    owner = "Server"

    follow: str | None = Field(
        None, description="The URL or file of a feed to keep adding articles from, or `none`."
    )
    follow_every: Duration = Field("5m", description="How often the followed feed is checked.")
    follow_reader: str | None = Field(
        None, description="Your own function from the feed's file to articles, as file.py:NAME."
    )
    retire_after: str = Field(
        "30d", description="The age at which articles retire by themselves, or `never`."
    )
    keep_articles: int = Field(
        1000, ge=0, description="How many of the last articles to be added never retire by age."
    )

    @field_validator("follow", mode="before")
    @classmethod
    def _url_or_absolute_path(cls, given: object) -> object:
        if not isinstance(given, str | Path):
            return given
        source = str(given).strip()
        if source.lower() in ("", "none"):
            return None
        if "://" not in source:
            return str(Path(source).absolute())
        if not (is_web_address(source) and urlsplit(source).hostname):
            raise ValueError(
                "it must be a file, or an address that starts with https:// or http://"
            )
        return source

    @field_validator("follow_reader")
    @classmethod
    def _address(cls, given: str | None) -> str | None:
        if given is None or given.strip().lower() == "none":
            return None
        if not is_address(given):
            raise ValueError("it must be like file.py:NAME or module:NAME")
        return as_address(given)

    @field_validator("retire_after")
    @classmethod
    def _duration_or_never(cls, text: str) -> str:
        if text.strip().lower() == NEVER:
            return NEVER
        duration(text)
        return text
