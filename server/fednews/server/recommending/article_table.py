"""News vectors as a user model reads them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from fednews.shared.catalogue import Epoch

ABSENT = 0  # on a shelf, article i has the number i + 1
# Gathered vectors are multiplied while they are still in a CPU's cache, or before they fill a GPU.
CPU_BLOCK_VALUES, GPU_BLOCK_VALUES = 1_600_000, 250_000_000
Kept = TypeVar("Kept")


@dataclass(frozen=True)
class ArticleTable:
    """Articles by their number. ABSENT has zeros, and a category of its own."""

    content: Tensor
    appeal: Tensor
    categories: Tensor
    rows: Tensor  # of the scaled basis
    # Copies of the content that are quicker to gather from: its first values, and for products.
    leading: Tensor | None = None
    for_products: Tensor | None = None

    @classmethod
    def of(cls, vectors: Tensor, categories: Tensor, rows: Tensor | None = None) -> "ArticleTable":
        """Shelve news vectors: [articles, 1 + dim]."""
        rows = vectors.detach()[:, :0] if rows is None else rows
        return cls.of_parts(vectors[:, 1:], vectors[:, 0], categories, rows)

    @classmethod
    def of_parts(
        cls, content: Tensor, appeal: Tensor, categories: Tensor, rows: Tensor
    ) -> "ArticleTable":
        return cls(
            pad(content, (0, 0, 1, 0)),
            pad(appeal, (1, 0)),
            pad(categories, (1, 0), value=-1),
            pad(rows, (0, 0, 1, 0)),
        )

    @classmethod
    def held(cls, epoch: Epoch, device: torch.device) -> "ArticleTable":
        arrays = epoch.vectors(), epoch.categories, epoch.rows()
        return cls.of(*(torch.as_tensor(array, device=device) for array in arrays))

    def for_many_readers(self, width: int, dtype: torch.dtype) -> "ArticleTable":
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
    ages: Tensor | None = None  # of candidates, in hours, if the model reads them
    personal: Tensor | None = None  # with a history: [readers, impressions, size]
    memo: list[object] | None = None  # with a history

    @property
    def present(self) -> Tensor:
        return self.numbers != ABSENT

    @property
    def categories(self) -> Tensor:
        return self._look_up(self.article_table.categories)

    @property
    def appeal(self) -> Tensor:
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
        return content + pad(self.shift[..., 1:], (0, content.shape[-1] + 1 - self.shift.shape[-1]))

    def similarity(self, others: "News") -> Tensor:
        """Return products of content: [readers, impressions, these articles, the others]."""
        blocks = [(self, others)]
        if self._is_fixed and others._is_fixed:
            values = (
                self.numbers[0].numel() + others.numbers[0].numel()
            ) * self.article_table.content.shape[1]
            readers = max(
                1, (CPU_BLOCK_VALUES if self.numbers.is_cpu else GPU_BLOCK_VALUES) // values
            )
            blocks = list(zip(self._split(readers), others._split(readers), strict=True))
        products = [torch.einsum("rihd,ricd->rihc", a._factors(), b._factors()) for a, b in blocks]
        return torch.cat(products).float().contiguous()

    def kept(self, work_out: Callable[[], Kept]) -> Kept:
        """Return what no trained weight affects, from an earlier round if there is a memo."""
        if self.memo is None:
            return work_out()
        if not self.memo:
            self.memo.append(work_out())
        return cast(Kept, self.memo[0])

    def shifted(self, shift: Tensor) -> "News":
        return replace(self, shift=shift)

    @property
    def _is_fixed(self) -> bool:
        moved = self.shift is not None and self.shift.shape[-1] > 1
        return not (moved or self.article_table.content.requires_grad)

    def _factors(self) -> Tensor:
        if self.article_table.for_products is None or not self._is_fixed:
            return self.content()
        return embedding(self.numbers, self.article_table.for_products)

    def _split(self, readers: int) -> list["News"]:
        return [News(self.article_table, numbers) for numbers in self.numbers.split(readers)]

    def _look_up(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.numbers.flatten()).view_as(self.numbers)
