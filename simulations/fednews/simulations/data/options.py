"""How a data folder is to be read."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from fednews.shared.configuration.options import Options, pairs_in
from fednews.shared.configuration.plugins import as_address, is_address

FORMATS = ("mind", "ebnerd", "globo", "digg", "publisher", "adressa", "plista")
EVENT_ROLES = ("reader", "article", "time", "impression", "clicked")
ARTICLE_ROLES = ("id", "title", "category", "published", "url")
CATALOGUE_ROLES = ("summary", "image", "embargo", "pinned_until", "popularity")  # a server's only
ROLES = (*EVENT_ROLES, *ARTICLE_ROLES, *CATALOGUE_ROLES)
# The options that say how tables are read, which MIND's strict format has no use for.
TABLE_OPTIONS = ("columns", "events", "click_labels", "shown_labels", "max_left_out", "date_order")
NONE = "none"  # as a column or as the vectors: use none, even if one is found
VECTOR_FILES = (".npy", ".parquet", ".zip", ".pickle", ".pkl")


class DataOptions(Options):
    """The options for reading logs and catalogues."""

    owner = "Data"

    dev: str | None = Field(None, description="The split to score, if it is not beside train.")
    format: str | None = Field(
        None,
        description=f"The log's format: {', '.join(FORMATS)}, or your own as file.py:NAME. "
        "If unset, it is found from the files.",
    )
    titles: str | None = Field(
        None, description="A file, folder or zip of translated titles, such as xMIND's."
    )
    columns: str = Field("", description="A publisher's column names, like reader=uid,time=ts.")
    events: str | None = Field(
        None, description="The files of events, like clicks-*.csv, if the folder has others too."
    )
    click_labels: str = Field("", description="The labels that mean a click, like tap,open.")
    shown_labels: str = Field(
        "", description="The labels that mean shown and not clicked. An empty cell is `empty`."
    )
    vectors: str | None = Field(
        None,
        description="Your own article vectors: a column, an .npy or Parquet file, or `none`.",
    )
    max_left_out: float = Field(
        0.25, ge=0, le=1, description="The share of a table's rows that may be bad."
    )
    date_order: Literal["auto", "day-first", "month-first"] = Field(
        "auto", description="How to read a date like 03/04/2024. auto refuses it if it cannot tell."
    )
    holdout: bool = Field(
        False,
        description="For tuning: hold out the end of the training log, and score that, not dev.",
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
        return str(Path(path).resolve()) if path else path

    @field_validator("vectors")
    @classmethod
    def _absolute_if_file(cls, name: str | None) -> str | None:
        if name and name.strip().lower() == NONE:
            return NONE
        return str(Path(name).resolve()) if name and name.lower().endswith(VECTOR_FILES) else name

    @field_validator("dev", "titles", "vectors", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        return str(path) if isinstance(path, Path) else path

    @field_validator("format", mode="before")
    @classmethod
    def _object_as_address(cls, given: object) -> object:
        is_plain = given is None or isinstance(given, str | int | float)
        return given if is_plain else as_address(given, "FORMAT")

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if not name:
            return name
        if is_address(name):
            return as_address(name)
        name = name.strip().lower().replace("-", "")
        if name not in FORMATS:
            raise ValueError(f"it must be one of {', '.join(FORMATS)}, or file.py:NAME")
        return name

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, text: str) -> str:
        if any(role not in ROLES or not name for role, name in pairs_in(text).items()):
            raise ValueError(f"it must be pairs like reader=uid, for any of {', '.join(ROLES)}")
        return text

    @property
    def column_names(self) -> dict[str, str]:
        """The columns that the user has named, by their role."""
        return pairs_in(self.columns)

    @property
    def vector_file(self) -> Path | None:
        """The file that `vectors` names, if it is not a column."""
        is_file = self.vectors and self.vectors.lower().endswith(VECTOR_FILES)
        return Path(self.vectors) if self.vectors and is_file else None

    @property
    def reading(self) -> "DataOptions":
        """These options alone, of a configuration that has others too."""
        return DataOptions(**self.model_dump(include=set(DataOptions.model_fields)))
