"""Globo (Moreira, Ferreira and da Cunha, 2018): hourly files of clicks, with no titles."""

from fednews.simulations.data import files
from fednews.simulations.data.building import Format
from fednews.simulations.data.files import Place
from fednews.simulations.data.formats.publisher import Tables
from fednews.simulations.data.tables.finding import has_columns

_NAMES = {"reader": ["user_id"], "article": ["click_article_id"], "time": ["click_timestamp"]}


def _click_files(place: Place, _: object = None) -> list[Place]:
    """Return the one table that the hourly files were joined into, or else those files."""
    joined = files.find(place, "clicks")
    if joined and joined.is_file() and has_columns(joined, _NAMES):
        return [joined]
    children = files.children(place)
    found = [each for each in children if each.is_file()]
    # A folder goes before its own zip.
    if packed := [each for each in children if each.name.lower() in ("clicks", "clicks.zip")]:
        found += files.descendants(files.enter(packed[0]))
    hourly = {each.name: each for each in found if each.name.lower().startswith("clicks_hour_")}
    return [hourly[name] for name in sorted(hourly)]


def _metadata(place: Place, _: object) -> list[Place]:
    found = files.find(place, "articles_metadata")
    return [found] if found else []


_TABLES = Tables(_click_files, article_files=_metadata, event_names=_NAMES, only_clicks=True)
FORMAT = Format(
    articles=_TABLES.articles,
    log=_TABLES.log,
    is_at=lambda place: bool(_click_files(place)),
    has_own_catalogue=True,
    files="Globo's clicks/clicks_hour_*.csv",
    options=("events", "columns", "date_order", "max_left_out"),
)
