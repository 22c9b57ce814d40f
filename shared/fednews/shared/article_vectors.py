"""A table of article vectors, in the compact form that devices download and hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import RefusalError

NO_CATEGORY = -1  # marks an empty row
_LARGEST_CODE = 127
_SMALLEST_STEP = 2**-14  # the smallest float16 that has full precision


@dataclass(frozen=True)
class ArticleVectors:
    """Quantised vectors, with a row for each article.

    An article's vector is its appeal, a bias on its score, followed by its content. Each value
    of the content is held as one byte, to be multiplied by the article's step. The columns'
    names are also those of the ONNX graphs' inputs.
    """

    codes: NDArray[np.int8]  # [articles, dim]
    steps: NDArray[np.floating]  # [articles], as are the rest
    appeal: NDArray[np.floating]
    categories: NDArray[np.int32]

    @classmethod
    def from_floats(
        cls, vectors: NDArray[np.float32], categories: NDArray[np.int32], step: float
    ) -> Self:
        """Quantise `vectors`, [articles, 1 + dim], with at least this step."""
        codes, steps = quantise(vectors[:, 1:], step)
        return cls(codes, steps, vectors[:, 0].astype(np.float16), categories)

    @classmethod
    def from_columns(cls, columns: Mapping[str, NDArray[Any]]) -> Self:
        """Pick the table's columns, by name, from among these arrays."""
        return cls(*(columns[column.name] for column in fields(cls)))

    @classmethod
    def empty(cls, count: int, dim: int) -> Self:
        """Return `count` empty rows, of the types that the graphs take, for `put` to fill."""
        return cls(
            codes=np.zeros((count, dim), np.int8),
            steps=np.zeros(count, np.float32),
            appeal=np.zeros(count, np.float32),
            categories=np.full(count, NO_CATEGORY, np.int32),
        )

    @classmethod
    def concatenate(cls, tables: Sequence["ArticleVectors"]) -> Self:
        """Return the rows of one or more tables, in order, as one table."""
        by_column = zip(*(table.columns.values() for table in tables), strict=True)
        return cls(*(np.concatenate(parts) for parts in by_column))

    @property
    def dim(self) -> int:
        """The number of values in an article's content."""
        return int(self.codes.shape[-1])

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        """The table's own arrays, by name."""
        return dict(vars(self))

    def content(self) -> NDArray[np.float32]:
        """Return the dequantised content: [articles, dim]."""
        return dequantise(self.codes, self.steps)

    def to_floats(self) -> NDArray[np.float32]:
        """Return each article's appeal and then its content: [articles, 1 + dim]."""
        return np.column_stack([self.appeal, self.content()])

    def take(self, rows: Any) -> "ArticleVectors":
        """Return the rows that a numpy index selects."""
        return ArticleVectors(
            self.codes[rows], self.steps[rows], self.appeal[rows], self.categories[rows]
        )

    def put(self, rows: Any, source: "ArticleVectors") -> None:
        """Overwrite the rows that a numpy index selects with those of `source`."""
        self.codes[rows] = source.codes
        self.steps[rows] = source.steps
        self.appeal[rows] = source.appeal
        self.categories[rows] = source.categories

    @staticmethod
    def packed_size(count: int, dim: int) -> int:
        """Return the bytes that `pack` gives: a row is its codes, two float16 and an int32."""
        return count * (dim + 8)

    def pack(self) -> bytes:
        """Return the table as bytes.

        They go column by column, so that values of like size are together and compress well.
        """
        floats = np.concatenate([self.steps, self.appeal]).astype("<f2")
        return self.codes.T.tobytes() + floats.tobytes() + self.categories.astype("<i4").tobytes()

    @classmethod
    def unpack(cls, data: bytes, count: int, dim: int) -> Self:
        """Read what `pack` wrote. The table is a read-only view of `data`."""
        if len(data) != cls.packed_size(count, dim):
            raise RefusalError("a catalogue file does not have the vectors that its manifest says")
        codes = np.frombuffer(data, np.int8, count * dim).reshape(dim, count).T
        floats = np.frombuffer(data, "<f2", 2 * count, offset=codes.nbytes)
        categories = np.frombuffer(data, "<i4", count, offset=codes.nbytes + floats.nbytes)
        return cls(codes, floats[:count], floats[count:], categories)


def quantise(
    content: NDArray[np.float32], step: float
) -> tuple[NDArray[np.int8], NDArray[np.float16]]:
    """Return a byte for each value, and each article's step: `step`, if a byte has room for it."""
    finest = np.abs(content).max(axis=1) / _LARGEST_CODE
    steps = finest.clip(min=max(step, _SMALLEST_STEP)).astype(np.float16)
    codes = np.rint(content / steps[:, None].astype(np.float32)).astype(np.int8)
    return codes, steps


def dequantise(codes: NDArray[np.int8], steps: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return the content that these codes and steps stand for: [articles, dim]."""
    content: NDArray[np.float32] = np.multiply(codes, steps[:, None].astype(np.float32))
    return content
