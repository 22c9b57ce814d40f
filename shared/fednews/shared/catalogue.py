"""The public catalogue: its text, and the compact vectors that devices hold for an epoch."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

# A numpy array on a device, a torch tensor in the news model.
Array = TypeVar("Array", bound=Any)


@dataclass(frozen=True)
class Articles:
    ids: list[str]
    categories: list[str]
    titles: list[str]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class InputShape:
    """What a device cuts its data to, so that its work has a public bound."""

    history: int
    impressions: int
    candidates: int


def basis_rows(content: Array, categories: Array, by_category: Array, by_content: Array) -> Array:
    """Return articles' rows of the scaled basis, from their content alone: [articles, rank].

    The last row of `by_category` is zero, and serves every category that the basis does not know.
    """
    known = categories.clip(max=len(by_category) - 1)
    rows: Array = by_category[known] + content[:, : len(by_content)] @ by_content
    return rows


def quantise(content: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float16]]:
    """Return a byte for each value, and each article's step."""
    steps = (np.abs(content).max(axis=1) / 127).clip(min=2**-14).astype(np.float16)
    return np.rint(content / steps[:, None]).astype(np.int8), steps


def dequantise(codes: NDArray[np.int8], steps: NDArray[np.float16]) -> NDArray[np.float32]:
    return codes * steps[:, None].astype(np.float32)


@dataclass(frozen=True)
class Epoch:
    """The base vectors of the catalogue. They are the same for every device.

    An article's vector is its appeal, a bias on its score, followed by its content. A round's
    adapter moves the first `directions` of these values by `rows() @ adapterᵀ`.
    """

    ids: list[str]
    codes: NDArray[np.int8]  # [articles, dim]
    steps: NDArray[np.float16]
    appeal: NDArray[np.float16]
    categories: NDArray[np.int32]
    by_category: NDArray[np.float32]  # [known categories + 1, rank]
    by_content: NDArray[np.float32]  # [components, rank]
    directions: int

    def content(self) -> NDArray[np.float32]:
        return dequantise(self.codes, self.steps)

    def vectors(self) -> NDArray[np.float32]:
        return np.column_stack([self.appeal, self.content()])

    def rows(self) -> NDArray[np.float32]:
        return basis_rows(self.content(), self.categories, self.by_category, self.by_content)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def size(self) -> int:
        """Bytes, uncompressed."""
        return sum(array.nbytes for array in self.arrays.values()) + sum(map(len, self.ids))
