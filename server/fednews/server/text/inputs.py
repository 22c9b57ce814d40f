"""Articles as a news encoder reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor
from torch.nn.functional import one_hot

Sequence = tuple[Tensor, Tensor]  # vectors [..., items, width], and which items are present
Field = Callable[[Tensor], Sequence]


@dataclass(frozen=True)
class Sizes:
    word: int
    entity: int
    categories: int
    subcategories: int


@dataclass(frozen=True)
class TextTable:
    """A whole catalogue's. A field that the model does not read is empty."""

    sizes: Sizes
    title: Field
    abstract: Field
    entities: Field
    categories: Tensor
    subcategories: Tensor


@dataclass(frozen=True)
class Text:
    """Some articles, with any leading axes."""

    table: TextTable
    articles: Tensor
    personal: Tensor | None = None  # the reader's own vector

    @cached_property
    def title(self) -> Sequence:
        return self.table.title(self.articles)

    @cached_property
    def abstract(self) -> Sequence:
        return self.table.abstract(self.articles)

    @cached_property
    def entities(self) -> Sequence:
        """Beside the title's words: the vector of the entity that each names, if any."""
        return self.table.entities(self.articles)

    @property
    def category(self) -> Tensor:
        """One-hot, with a last place for all that were not known in training."""
        return self._one_hot(self.table.categories, self.table.sizes.categories)

    @property
    def subcategory(self) -> Tensor:
        return self._one_hot(self.table.subcategories, self.table.sizes.subcategories)

    def _one_hot(self, numbers: Tensor, count: int) -> Tensor:
        return one_hot(numbers[self.articles].clamp(max=count - 1), count).float()
