"""Frozen vectors for words: from a file in GloVe's format, or from an encoder's token table."""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fednews.server.text.encoder import TextEncoder
from fednews.shared.errors import InputError
from fednews.shared.vector_file import read_vectors

# The size of a typical value in GloVe's vectors, for which the published models were tuned.
TYPICAL_VALUE = 0.4


class Words(NamedTuple):
    """Some texts, split into words that are rows of a table of vectors."""

    table: Tensor  # [words, width]
    rows: list[list[int]]  # of the table, for each text
    spans: list[list[tuple[int, int]]]  # where those words are in the text


class TokenTable:
    """Word vectors from an encoder's own tokens, centred and scaled to be like GloVe's."""

    def __init__(self, encoder: TextEncoder) -> None:
        self._encoder = encoder
        self.fingerprint = encoder.fingerprint

    @cached_property
    def _table(self) -> Tensor:
        table = self._encoder.token_table()
        return (table - table.mean(0)) * (TYPICAL_VALUE / table.std(0).mean())

    def split(self, texts: Sequence[str], limit: int) -> Words:
        """Return the first `limit` tokens of each text."""
        rows, spans = self._encoder.pieces(list(texts), limit)
        return Words(self._table, rows, spans)


class WordFile:
    """Word vectors from a file in GloVe's format.

    Words are matched in lower case, and one that the file lacks has zeros.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_file():
            raise InputError(f"the word vectors {path} are not a file")
        with path.open("rb") as file:  # its start and size, because it may be gigabytes
            start = file.read(2**20) + str(path.stat().st_size).encode()
        self.fingerprint = hashlib.sha256(start).hexdigest()[:24]

    def split(self, texts: Sequence[str], limit: int) -> Words:
        """Return the first `limit` words of each text, with a table of only those words."""
        found = [list(re.finditer(r"\w+|[^\w\s]", text))[:limit] for text in texts]
        wanted = {word.group().lower() for words in found for word in words}
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                rows, table = read_vectors(file, self._path, wanted)
        except UnicodeDecodeError as error:
            raise InputError(f"{self._path} is not UTF-8 text in GloVe's format") from error
        return Words(
            table=torch.from_numpy(table),
            rows=[[rows.get(word.group().lower(), 0) for word in words] for words in found],
            spans=[[word.span() for word in words] for words in found],
        )
