"""Which of a folder's files hold its events, and which its articles."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatch

from fednews.shared.errors import InputError
from fednews.simulations.data import files
from fednews.simulations.data.account import listed
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.files import Place
from fednews.simulations.data.tables.names import Names, matching
from fednews.simulations.data.tables.sources import read_source

EVENT_STEMS = ("events", "clicks", "interactions", "impressions", "pageviews", "page_views")
ARTICLE_STEMS = ("articles", "news", "items", "catalog", "catalogue", "posts", "stories")
_RECBOLE = {"inter": EVENT_STEMS, "item": ARTICLE_STEMS}
# What tells the parts of one table apart, beside digits.
_PART_WORDS = (
    "part|of|page|shard|chunk|batch|file|hour|day|week|month|snappy|gz|jan(uary)?|feb(ruary)?|mar(ch)?"
    "|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?|oct(ober)?|nov(ember)?|dec(ember)?|[a-z]"
)


def is_table(file: Place) -> bool:
    """Whether a file's suffix is that of a table."""
    return file.is_file() and files.kind(file) in (*files.SUFFIXES, *_RECBOLE)


def tables_named(folder: Place, stems: Sequence[str]) -> list[list[Place]]:
    """Return each table that has one of these names, as its parts in order.

    Files are parts of one table if they have one suffix, and their names differ only in numbers or
    dates. A folder with such a name holds the parts of one table.
    """
    tables: dict[tuple[str, str], list[Place]] = defaultdict(list)
    for child in files.children(folder):
        stem = _stem(child)
        if child.is_dir() and stem in map(_letters, stems):
            for part in files.descendants(child):
                if is_table(part) and not part.name.startswith("_"):  # like Spark's _metadata
                    tables[f"{child.name}/", files.kind(part)].append(part)
        elif is_table(child) and _is_named(child, stem, stems):
            tables[stem, files.kind(child)].append(child)
    return [sorted(parts, key=_in_natural_order) for parts in tables.values()]


def one_table(folder: Place, stems: Sequence[str], advice: str) -> list[Place]:
    """Return the parts of the one table with such a name, or nothing if there is none."""
    tables = tables_named(folder, stems)
    if len(tables) > 1:
        names = listed(parts[0].name for parts in tables)
        raise InputError(f"{folder} has competing tables of {stems[0]}: {names}. {advice}")
    return tables[0] if tables else []


def matching_pattern(folder: Place, pattern: str) -> list[Place]:
    """Return the files that the user has named, by a pattern like clicks-*.csv."""
    found: list[Place] = []
    for child in files.children(folder):
        if any(fnmatch(child.name.lower(), each.strip().lower()) for each in pattern.split(",")):
            found += filter(is_table, files.descendants(child)) if child.is_dir() else [child]
    if not found:
        names = listed(child.name for child in files.children(folder))
        raise InputError(f"no file in {folder} is named like {pattern}; it has {names}")
    return sorted(found, key=_in_natural_order)


def has_columns(file: Place, names: Names) -> bool:
    """Whether a file is a table with a column for each of these roles."""
    try:
        header = read_source(TextFile(file), names, only_start=True).header
    except InputError:
        return False
    return all(matching(header, each) for each in names.values())


def _is_named(file: Place, stem: str, stems: Sequence[str]) -> bool:
    if (kind := files.kind(file)) in _RECBOLE:
        return stems[0] == _RECBOLE[kind][0]
    return stem in map(_letters, stems)


def _stem(place: Place) -> str:
    """Return a name without its suffix, and without what numbers or dates it."""
    name = place.name.lower()
    name = name.removesuffix(".gz").removesuffix(f".{files.kind(place)}")
    words = re.findall("[a-z]+", name)
    return "".join(word for word in words if not re.fullmatch(_PART_WORDS, word))


def _letters(stem: str) -> str:
    """Return one of the usual names as `_stem` would leave it."""
    return stem.replace("page_", "").replace("_", "")


def _in_natural_order(file: Place) -> list[tuple[int, str]]:
    """Return a key that sorts part-2 before part-10."""
    pieces = re.findall(r"\d{1,18}|\D+", str(file))
    return [(int(piece), "") if piece.isdecimal() else (-1, piece) for piece in pieces]
