"""Digg 2009 (Hogg and Lerman, 2012): votes on stories, with no header and no titles."""

from fednews.simulations.data import files
from fednews.simulations.data.building import Format
from fednews.simulations.data.files import Place
from fednews.simulations.data.formats.publisher import Tables
from fednews.simulations.data.tables.finding import is_table

_NAMES = {"time": ["vote_date"], "reader": ["voter_id"], "article": ["story_id"]}


def _vote_files(place: Place, _: object = None) -> list[Place]:
    tables = filter(is_table, files.children(place))
    return [each for each in tables if each.name.lower().startswith("digg_votes")]


_HEADER = [name for [name] in _NAMES.values()]
_TABLES = Tables(_vote_files, event_names=_NAMES, header=_HEADER, only_clicks=True)
FORMAT = Format(
    articles=_TABLES.articles,
    log=_TABLES.log,
    is_at=lambda place: bool(_vote_files(place)),
    files="digg_votes1.csv",
    options=("events", "columns", "date_order", "max_left_out"),
)
