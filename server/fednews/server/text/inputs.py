"""Articles as a news encoder reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

Sequence = tuple[Tensor, Tensor]  # vectors [..., items, width], and which items are present
Field = Callable[[Tensor], Sequence]  # from articles' places in the catalogue


@dataclass(frozen=True)
class Sizes:
    """The widths of a news encoder's inputs: of a word, of an entity, and of the one-hots."""

    word: int
    entity: int
    categories: int
    subcategories: int


@dataclass(frozen=True)
class TextTable:
    """The text of a whole catalogue, by field. A field that the model does not read is empty."""

    sizes: Sizes
    title: Field
    abstract: Field
    entities: Field
    categories: Tensor
    subcategories: Tensor


@dataclass(frozen=True)
class Text:
    """The text of some articles, which may have any leading axes: a news encoder's input."""

    table: TextTable
    articles: Tensor  # their places in the catalogue
    personal: Tensor | None = None  # the reader's own vector

    @cached_property
    def title(self) -> Sequence:
        """The title's word vectors, [..., words, sizes.word], and which words are present."""
        return self.table.title(self.articles)

    @cached_property
    def abstract(self) -> Sequence:
        """The abstract's word vectors, [..., words, sizes.word], and which words are present."""
        return self.table.abstract(self.articles)

    @cached_property
    def entities(self) -> Sequence:
        """For each word of the title, the vector of the entity that it names, and if it does."""
        return self.table.entities(self.articles)

    @property
    def category(self) -> Tensor:
        """The category as a one-hot, with a last place for all that were not known in training."""
        return self._one_hot(self.table.categories, self.table.sizes.categories)

    @property
    def subcategory(self) -> Tensor:
        """The subcategory as a one-hot, with a last place for all that were not known."""
        return self._one_hot(self.table.subcategories, self.table.sizes.subcategories)

    def _one_hot(self, numbers: Tensor, count: int) -> Tensor:
        known = numbers[self.articles].clamp(max=count - 1)
        # Not torch's one_hot, which reads the numbers to check them, and so cannot be exported.
        return (known[..., None] == torch.arange(count, device=known.device)).float()
