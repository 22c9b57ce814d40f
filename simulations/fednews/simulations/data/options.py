"""How a data folder is to be read."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from fednews.server.options import Options

FORMATS = ("mind", "ebnerd", "publisher", "adressa")
ROLES = (
    "reader",
    "article",
    "time",
    "impression",
    "clicked",
    "id",
    "title",
    "category",
    "published",
)
# What the columns of a table of articles may be called, best first.
ARTICLE_NAMES = {
    "id": ["id", "articleid", "newsid", "guid"],
    "title": ["title", "headline"],
    "category": ["category", "section"],
    "published": ["published", "publishedat", "publishedtime", "pubdate", "date", "time"],
}


def plain(name: str) -> str:
    """Return a column's name in lower case, with letters and digits only."""
    return re.sub(r"[\W_]", "", name.lower())


class DataOptions(Options):
    dev: str | None = Field(None, description="The split to score, if it is not beside train.")
    format: str | None = Field(
        None, description=f"{', '.join(FORMATS)}, or your own as file.py:NAME; found if unset."
    )
    titles: str | None = Field(None, description="A file or folder of translations, as xMIND's.")
    columns: str = Field("", description="A publisher's column names, like reader=uid,time=ts.")
    date_order: Literal["auto", "day-first", "month-first"] = Field(
        "auto", description="Of dates like 03/04/2024; auto refuses them if it cannot tell."
    )
    holdout: bool = Field(
        False, description="For tuning: leave out the last training day, and score it, not dev."
    )

    split_at: str | None = Field(
        None, description="The time at which one log is divided, like 2024-03-08T00:00:00Z."
    )
    cache_log: bool = Field(
        False, description="Keep a parsed copy of a large log in the cache, clicks included."
    )

    @field_validator("split_at", mode="before")
    @classmethod
    def _time_in_utc(cls, given: object) -> str | None:
        """It is text, or a date or a time from TOML or Python. With no zone it is in UTC."""
        if given is None:
            return None
        try:
            moment = datetime.fromisoformat(str(given).strip().upper())
        except ValueError:
            raise ValueError("it must be like 2024-03-08 or 2024-03-08T07:00:00+01:00") from None
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
        return moment.strftime("%Y-%m-%dT%H:%M:%SZ")

    @field_validator("dev", "titles")
    @classmethod
    def _absolute_path(cls, path: str | None) -> str | None:
        return path and str(Path(path).resolve())

    @field_validator("dev", "titles", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        return str(path) if isinstance(path, Path) else path

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        source, _, own = (name or "").rpartition(":")
        if source and own:
            return f"{Path(source).resolve()}:{own}" if source.endswith(".py") else name
        if name and (name := name.strip().lower().replace("-", "")) not in FORMATS:
            raise ValueError(f"it must be one of {', '.join(FORMATS)}, or file.py:NAME")
        return name

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, text: str) -> str:
        if any(role not in ROLES or not name for role, name in _pairs(text).items()):
            raise ValueError(f"it must be pairs like reader=uid, for any of {', '.join(ROLES)}")
        return text

    @property
    def column_names(self) -> dict[str, str]:
        return _pairs(self.columns)

    @property
    def reading(self) -> "DataOptions":
        """These options alone, of a configuration that has others too."""
        return DataOptions(**self.model_dump(include=set(DataOptions.model_fields)))


def _pairs(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
    return {role.strip().lower(): name.strip() for role, _, name in pairs}
