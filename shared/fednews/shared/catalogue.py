"""The public catalogue: its text, and the compact vectors that devices hold for an epoch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fednews.shared.vector_file import NamedVectors

# A numpy array on a device, a torch tensor in the news model.
Array = TypeVar("Array", bound=Any)
TOPIC_SHARPNESS = 12
MAX_CLICKS = 4  # of one impression, in training


@dataclass(frozen=True)
class Details:
    """What only some of the published models read."""

    subcategories: list[str]
    abstracts: list[str]
    entities: list[str]  # of the title, as MIND's JSON
    entity_vectors: Callable[[], NamedVectors | None]


@dataclass(frozen=True)
class Articles:
    """A catalogue's text, as columns. The titles are all empty if the source has none."""

    ids: list[str]
    categories: list[str]
    titles: list[str]
    details: Details | None = field(default=None, repr=False, compare=False)
    # The user's own, to use in place of an encoder's: [articles, width].
    vectors: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, places: Sequence[int]) -> "Articles":
        def pick(*columns: list[str]) -> Any:
            return ([column[place] for place in places] for column in columns)

        details = self.details
        if details:
            kinds, abstracts, entities = pick(
                details.subcategories, details.abstracts, details.entities
            )
            details = Details(kinds, abstracts, entities, details.entity_vectors)
        ids, categories, titles = pick(self.ids, self.categories, self.titles)
        vectors = None if self.vectors is None else self.vectors[list(places)]
        return Articles(ids, categories, titles, details, vectors)


@dataclass(frozen=True)
class InputShape:
    """What a device cuts its data to, so that its work has a public bound."""

    history: int
    impressions: int
    candidates: int

    @property
    def clicks(self) -> int:
        return min(MAX_CLICKS, self.candidates // 2)


def basis_features(content: Array, components: int, centres: Array) -> tuple[Array, Array]:
    """Return articles' leading components, and their shares in the topics around `centres`."""
    nearness = math.e ** (TOPIC_SHARPNESS * (content @ centres.T - 1))
    return content[:, :components], nearness / nearness.sum(1)[:, None]


class BasisMap(NamedTuple, Generic[Array]):
    """From an article's content alone to its row of the basis, with each column scaled."""

    by_category: Array  # [known categories + 1, rank]; the last row is zero, for all others
    by_component: Array  # [components, rank]
    by_topic: Array  # [topics, rank]
    topic_centres: Array  # [topics, dim]

    def rows(self, content: Array, categories: Any) -> Array:
        components, topics = basis_features(content, len(self.by_component), self.topic_centres)
        by_category = self.by_category[categories.clip(max=len(self.by_category) - 1)]
        rows: Array = by_category + components @ self.by_component + topics @ self.by_topic
        return rows


def quantise(
    content: NDArray[np.float32], step: float
) -> tuple[NDArray[np.int8], NDArray[np.float16]]:
    """Return a byte for each value, and each article's step: `step`, if a byte has room for it."""
    steps = (np.abs(content).max(axis=1) / 127).clip(min=max(step, 2**-14)).astype(np.float16)
    return np.rint(content / steps[:, None].astype(np.float32)).astype(np.int8), steps


def dequantise(codes: NDArray[np.int8], steps: NDArray[np.floating]) -> NDArray[np.float32]:
    content: NDArray[np.float32] = np.multiply(codes, steps[:, None].astype(np.float32))
    return content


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
    basis: BasisMap[NDArray[np.float32]]
    directions: int
    basis_rows: NDArray[np.float16] | None = None  # if they do not follow from the content

    @classmethod
    def from_arrays(
        cls, ids: list[str], directions: int, arrays: Mapping[str, NDArray[Any]]
    ) -> "Epoch":
        own = dict(arrays)
        basis = BasisMap(*(own.pop(name) for name in BasisMap._fields))
        return cls(ids, basis=basis, directions=directions, **own)

    def content(self) -> NDArray[np.float32]:
        return dequantise(self.codes, self.steps)

    def vectors(self) -> NDArray[np.float32]:
        return np.column_stack([self.appeal, self.content()])

    def rows(self) -> NDArray[np.float32]:
        if self.basis_rows is not None:
            return self.basis_rows.astype(np.float32)
        return self.basis.rows(self.content(), self.categories)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        own = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return own | self.basis._asdict()

    @property
    def size(self) -> int:
        """Bytes, uncompressed."""
        return sum(array.nbytes for array in self.arrays.values()) + sum(map(len, self.ids))
