"""The public catalogue: its text, and the compact vectors that devices hold for an epoch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.vector_file import NamedVectors

# A numpy array on a device, a torch tensor in the news model.
Array = TypeVar("Array", bound=Any)
TOPIC_SHARPNESS = 12
MAX_CLICKS = 4  # of one impression, in training
_FLOOR = "floor_"  # before the names of the arrays of an epoch's floor


@dataclass(frozen=True)
class Details:
    """The columns of a catalogue that only some of the published models read."""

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
        """Return the articles at these places, in this order."""

        def pick(column: list[str]) -> list[str]:
            return [column[place] for place in places]

        details = None
        if self.details:
            details = Details(
                subcategories=pick(self.details.subcategories),
                abstracts=pick(self.details.abstracts),
                entities=pick(self.details.entities),
                entity_vectors=self.details.entity_vectors,
            )
        return Articles(
            ids=pick(self.ids),
            categories=pick(self.categories),
            titles=pick(self.titles),
            details=details,
            vectors=None if self.vectors is None else self.vectors[list(places)],
        )


@dataclass(frozen=True)
class InputShape:
    """The sizes that a device cuts its data to, so that its work has a public bound."""

    history: int  # past clicks that are read for one impression
    impressions: int  # of one reader
    candidates: int  # of one impression

    @property
    def clicks(self) -> int:
        """The most candidates of one impression that may be clicks."""
        return min(MAX_CLICKS, self.candidates // 2)


def basis_features(content: Array, components: int, centres: Array) -> tuple[Array, Array]:
    """Return articles' leading components, and their shares in the topics around `centres`."""
    nearness = math.e ** (TOPIC_SHARPNESS * (content @ centres.T - 1))
    return content[:, :components], nearness / nearness.sum(1)[:, None]


class BasisMap(NamedTuple, Generic[Array]):
    """The map from an article's content and category to its row of the scaled basis."""

    by_category: Array  # [known categories + 1, rank]; the last row is zero, for all others
    by_component: Array  # [components, rank]
    by_topic: Array  # [topics, rank]
    topic_centres: Array  # [topics, dim]

    def rows(self, content: Array, categories: Any) -> Array:
        """Return these articles' rows of the basis: [articles, rank]."""
        components, topics = basis_features(content, len(self.by_component), self.topic_centres)
        by_category = self.by_category[categories.clip(max=len(self.by_category) - 1)]
        rows: Array = by_category + components @ self.by_component + topics @ self.by_topic
        return rows


@dataclass(frozen=True)
class Epoch:
    """The catalogue's vectors and basis, which every device holds for a run of rounds.

    A round's adapter moves the first `directions` values of each vector by `rows() @ adapterᵀ`.
    """

    ids: list[str]
    vectors: ArticleVectors
    basis: BasisMap[NDArray[np.float32]]
    directions: int
    basis_rows: NDArray[np.float16] | None = None  # if they do not follow from the content
    floor: ArticleVectors | None = None  # the default model's, for a residual with other vectors

    @classmethod
    def from_arrays(
        cls, ids: list[str], directions: int, arrays: Mapping[str, NDArray[Any]]
    ) -> "Epoch":
        """Return the epoch whose `arrays` these are."""
        of_floor = {
            name.removeprefix(_FLOOR): array
            for name, array in arrays.items()
            if name.startswith(_FLOOR)
        }
        return cls(
            ids=ids,
            vectors=ArticleVectors.from_columns(arrays),
            basis=BasisMap(*(arrays[name] for name in BasisMap._fields)),
            directions=directions,
            basis_rows=arrays.get("basis_rows"),
            floor=ArticleVectors.from_columns(of_floor) if of_floor else None,
        )

    def rows(self) -> NDArray[np.float32]:
        """Return each article's row of the basis: [articles, rank]."""
        if self.basis_rows is not None:
            return self.basis_rows.astype(np.float32)
        return self.basis.rows(self.vectors.content(), self.vectors.categories)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """All of the epoch's arrays, by the names that they are sent under."""
        arrays = self.vectors.columns
        if self.basis_rows is not None:
            arrays["basis_rows"] = self.basis_rows
        if self.floor is not None:
            arrays |= {_FLOOR + name: column for name, column in self.floor.columns.items()}
        return arrays | self.basis._asdict()

    @property
    def size(self) -> int:
        """The bytes that a device downloads for the epoch, before compression."""
        return sum(array.nbytes for array in self.arrays.values()) + sum(map(len, self.ids))
