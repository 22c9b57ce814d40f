"""Text files with a name and its numbers on each line: GloVe's, and MIND's entity vectors."""

import re
from collections.abc import Container, Iterable

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import InputError

MAX_WIDTH = 4096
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
        if not line.strip() or (
            not table and re.fullmatch(r"\d+ \d+\s*", line)
        ):  # word2vec's header
            continue
        name = line.split(None, 1)[0]
        name = name if wanted is None else name.lower()
        if table and (name in rows or (wanted is not None and name not in wanted)):
            continue
        fields = line.split()[1:]
        width = len(table[0]) if table else len(fields)
        try:
            if len(fields) < width or not 0 < width <= MAX_WIDTH:
                raise ValueError
            if len(fields) > width and not _is_number(fields[0]):
                continue  # GloVe has a few names with spaces in them
            vector = np.array(fields, np.float32).reshape(width)
            if not np.isfinite(vector).all():
                raise ValueError
        except ValueError:
            expected = width if table else f"up to {MAX_WIDTH:,}"
            raise InputError(
                f"{source}, line {number}: expected a name and {expected} numbers"
            ) from None
        table = table or [np.zeros(width, np.float32)]
        rows[name] = len(table)
        table.append(vector)
        if wanted is not None and not wanted:  # only the width was asked for
            break
    if not table:
        raise InputError(f"{source} has no vectors")
    return rows, np.stack(table)


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", text))
