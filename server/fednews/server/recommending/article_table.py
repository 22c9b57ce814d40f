"""Article vectors as torch tensors, in the form that a user model reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from fednews.shared.article_vectors import NO_CATEGORY
from fednews.shared.catalogue import Epoch

ABSENT = 0  # an empty slot. In a table, article i has the number i + 1
# Gathered vectors are multiplied while they are still in a CPU's cache, or before they fill a GPU.
CPU_BLOCK_VALUES = 1_600_000
GPU_BLOCK_VALUES = 250_000_000
Kept = TypeVar("Kept")


@dataclass(frozen=True)
class ArticleTable:
    """Article vectors that a model computes on, looked up by number.

    It is the torch view of `ArticleVectors`, or of a news model's output while that is trained.
    The first row is ABSENT, which has zeros and a category of its own.
    """

    content: Tensor  # [1 + articles, dim]
    appeal: Tensor  # [1 + articles]
    categories: Tensor  # [1 + articles]
    rows: Tensor  # of the scaled basis: [1 + articles, rank]
    # The default model's content, beside a news encoder's own in a model that is a residual.
    floor: Tensor | None = None
    # Copies of the content that are quicker to gather from: its first values, and for products.
    leading: Tensor | None = None
    for_products: Tensor | None = None

    @classmethod
    def of(cls, vectors: Tensor, categories: Tensor, rows: Tensor | None = None) -> "ArticleTable":
        """Return the table of a news model's output, [articles, 1 + dim]."""
        if rows is None:
            rows = vectors.detach()[:, :0]  # a basis with no columns
        return cls.of_parts(vectors[:, 1:], vectors[:, 0], categories, rows)

    @classmethod
    def of_parts(
        cls, content: Tensor, appeal: Tensor, categories: Tensor, rows: Tensor
    ) -> "ArticleTable":
        """Return the table of these columns, with the row for ABSENT put before them."""
        return cls(
            content=pad(content, (0, 0, 1, 0)),
            appeal=pad(appeal, (1, 0)),
            categories=pad(categories, (1, 0), value=NO_CATEGORY),
            rows=pad(rows, (0, 0, 1, 0)),
        )

    @classmethod
    def held(cls, epoch: Epoch, device: torch.device) -> "ArticleTable":
        """Return the table of the quantised vectors that devices hold in this epoch."""
        table = cls.of(
            vectors=torch.as_tensor(epoch.vectors.to_floats(), device=device),
            categories=torch.as_tensor(epoch.vectors.categories, device=device),
            rows=torch.as_tensor(epoch.rows(), device=device),
        )
        if epoch.floor is None:
            return table
        return table.with_floor(torch.as_tensor(epoch.floor.content(), device=device))

    def with_floor(self, content: Tensor | None) -> "ArticleTable":
        """Return the table with the default model's content, [articles, dim], beside its own."""
        return self if content is None else replace(self, floor=pad(content, (0, 0, 1, 0)))

    def for_many_readers(self, width: int, dtype: torch.dtype) -> "ArticleTable":
        """Return the table with quicker copies: of its first `width` values, and in `dtype`."""
        leading = self.content[:, :width].contiguous()
        return replace(self, leading=leading, for_products=self.content.to(dtype))

    def __getitem__(self, numbers: Tensor) -> "News":
        return News(self, numbers)


@dataclass(frozen=True)
class News:
    """Some articles of each impression: [readers, impressions, articles].

    A history that all of a reader's impressions share has 1 in place of impressions.
    """

    article_table: ArticleTable
    numbers: Tensor
    shift: Tensor | None = None  # [..., directions], added to the appeal and the leading content
    ages: Tensor | None = None  # of candidates, in hours, if the model reads them. Below 0: unknown
    personal: Tensor | None = None  # with a history: [readers, impressions, size]
    memo: list[object] | None = None  # with a history

    @property
    def present(self) -> Tensor:
        """Which slots hold an article."""
        return self.numbers != ABSENT

    @property
    def categories(self) -> Tensor:
        """Each article's category, as a number."""
        return self._look_up(self.article_table.categories)

    @property
    def appeal(self) -> Tensor:
        """Each article's appeal: a bias to add to its score."""
        appeal = self._look_up(self.article_table.appeal)
        return appeal if self.shift is None else appeal + self.shift[..., 0]

    def content(self, width: int | None = None) -> Tensor:
        """Return the content vectors, or only their first `width` values."""
        table = self.article_table.leading
        if table is None or table.shape[1] != width:
            table = self.article_table.content[:, :width]
        content = embedding(self.numbers, table)
        if self.shift is None or self.shift.shape[-1] == 1:
            return content
        content_shift = self.shift[..., 1:]
        unmoved = content.shape[-1] - content_shift.shape[-1]
        return content + pad(content_shift, (0, unmoved))

    def similarity(self, others: "News") -> Tensor:
        """Return products of content: [readers, impressions, these articles, the others]."""
        blocks = [(self, others)]
        if self._is_fixed and others._is_fixed:
            articles_per_reader = self.numbers[0].numel() + others.numbers[0].numel()
            values_per_reader = articles_per_reader * self.article_table.content.shape[1]
            block_values = CPU_BLOCK_VALUES if self.numbers.is_cpu else GPU_BLOCK_VALUES
            readers = max(1, block_values // values_per_reader)
            blocks = list(zip(self._split(readers), others._split(readers), strict=True))
        products = [torch.einsum("rihd,ricd->rihc", a._factors(), b._factors()) for a, b in blocks]
        return torch.cat(products).float().contiguous()

    def likeness(self, history: "News") -> Tensor:
        """Return the floor's score of each of these candidates: [readers, impressions, candidates].

        It is their mean similarity to the history's clicks, in the default model's content.
        """
        clicks = history.present.sum(-1, keepdim=True).clamp(min=1)
        liked = history._floor_content().sum(-2) / clicks
        return (self._floor_content() * liked[..., None, :]).sum(-1)

    def kept(self, work_out: Callable[[], Kept]) -> Kept:
        """Return `work_out()`, or its result from an earlier round if there is a memo.

        Use it only for what no trained weight affects.
        """
        if self.memo is None:
            return work_out()
        if not self.memo:
            self.memo.append(work_out())
        return cast(Kept, self.memo[0])

    def shifted(self, shift: Tensor) -> "News":
        """Return these articles, with `shift` added to their vectors' first values."""
        return replace(self, shift=shift)

    @property
    def _is_fixed(self) -> bool:
        """Whether the content is the table's own, and needs no gradient."""
        moved = self.shift is not None and self.shift.shape[-1] > 1
        return not (moved or self.article_table.content.requires_grad)

    def _floor_content(self) -> Tensor:
        floor = self.article_table.floor
        return self.content() if floor is None else embedding(self.numbers, floor)

    def _factors(self) -> Tensor:
        """Return the content, from the copy for products if that may be used."""
        if self.article_table.for_products is None or not self._is_fixed:
            return self.content()
        return embedding(self.numbers, self.article_table.for_products)

    def _split(self, readers: int) -> list["News"]:
        return [News(self.article_table, numbers) for numbers in self.numbers.split(readers)]

    def _look_up(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.numbers.flatten()).view_as(self.numbers)
