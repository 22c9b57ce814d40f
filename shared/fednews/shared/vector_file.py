"""Text files with a name and its numbers on each line: GloVe's, and MIND's entity vectors."""

import re
from collections.abc import Container, Iterable

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import InputError

MAX_WIDTH = 4096
_WORD2VEC_HEADER = re.compile(r"\d+ \d+\s*")  # the number of names, and the width
NamedVectors = tuple[dict[str, int], NDArray[np.float32]]


def read_vectors(
    lines: Iterable[str], source: object, wanted: Container[str] | None = None
) -> NamedVectors:
    """Return each wanted name's row, and a table whose row 0 is zeros.

    `wanted` names are in lower case, and take the first line that spells them in any case.
    """
    rows: dict[str, int] = {}
    table: list[NDArray[np.float32]] = []
    for number, line in enumerate(lines, 1):
        is_first = not table
        if not line.strip() or (is_first and _WORD2VEC_HEADER.fullmatch(line)):
            continue
        name = line.split(maxsplit=1)[0]
        if wanted is not None:
            name = name.lower()
        is_needed = name not in rows and (wanted is None or name in wanted)
        if not (is_needed or is_first):  # the first line is read in any case, for its width
            continue
        fields = line.split()[1:]
        width = len(fields) if is_first else len(table[0])
        if len(fields) > width and not _is_number(fields[0]):
            continue  # GloVe has a few names with spaces in them
        vector = _parse_vector(fields, width)
        if vector is None:
            expected = f"up to {MAX_WIDTH:,}" if is_first else width
            raise InputError(f"{source}, line {number}: expected a name and {expected} numbers")
        if is_first:
            table.append(np.zeros(width, np.float32))
        rows[name] = len(table)
        table.append(vector)
        if wanted is not None and not wanted:  # only the width was asked for
            break
    if not table:
        raise InputError(f"{source} has no vectors")
    return rows, np.stack(table)


def _parse_vector(fields: list[str], width: int) -> NDArray[np.float32] | None:
    """Return the fields as a vector, or None unless they are `width` finite numbers."""
    if len(fields) != width or not 0 < width <= MAX_WIDTH:
        return None
    try:
        vector = np.array(fields, np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", text))
