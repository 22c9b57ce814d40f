"""The default model's gradients. They are so short that each impression's own can be formed.

A reader's gradient is the mean of their impressions', so impressions of like size share a batch
whoever they belong to, and little is padded.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from fednews.server.hardware import Hardware
from fednews.server.models.architecture import trainable
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import Batch, click_losses
from fednews.shared.privacy.clipping import clip_factors
from fednews.simulations.devices.batching import add_up, like_sized, workers
from fednews.simulations.devices.examples import Chunk, Examples, Readers, on
from fednews.simulations.devices.reader_gradients import ReaderGradients

# Training does not move similarities, so this many are kept for a cohort's later rounds.
MEMO_VALUES = 300_000_000
BESIDE_SIMILARITIES = 12  # values kept for a candidate, with its share of the batch's own
FEWEST_TO_SHARE, MOST_AT_ONCE = 500, 10_000  # readers, between cores and on one


class Piece(NamedTuple):
    """Impressions, each as if it were a reader's only one."""

    batch: Batch
    owners: Tensor  # places among the readers

    @property
    def cells(self) -> int:
        history = self.batch.history.shape[-1]
        return (history + BESIDE_SIMILARITIES) * self.batch.candidates.numel()


@dataclass
class ShortGradients:
    model: nn.Module  # whose trainable weights are those of `user` and `adapter`
    user: nn.Module
    adapter: nn.Linear | None  # from an article's basis row to its appeal
    article_table: ArticleTable
    examples: Examples
    loss: str
    hardware: Hardware
    _kept: dict[bytes, list[Piece]] = field(default_factory=dict)

    def of(self, readers: Readers) -> Tensor:
        """Return [readers, weights], unclipped."""
        return self._of(self.user, readers, again=False)

    def clipped_sum(self, readers: Readers, clip: float, again: bool) -> Tensor:
        """`again` says that just these readers will be asked in a later round too."""

        def add(user: nn.Module, part: Readers, total: Tensor) -> None:
            gradients = self._of(user, part, again)
            factors = clip_factors(torch.linalg.vector_norm(gradients, dim=1), clip)
            total.addmv_(gradients.nan_to_num_(0, 0, 0).T, factors)

        device = self.hardware.device
        cores = workers(device) if len(readers) >= FEWEST_TO_SHARE else 1
        parts = np.array_split(readers, cores * (len(readers) // (cores * MOST_AT_ONCE) + 1))
        return add_up(self.user, parts, add, (self._length,), device).double()

    @property
    def _length(self) -> int:
        return sum(weight.numel() for weight in trainable(self.model))

    def _of(self, user: nn.Module, readers: Readers, again: bool) -> Tensor:
        pieces = self._kept.pop(key := readers.tobytes(), None) or self._pieces(readers, again)
        if again and pieces and pieces[0].batch.memo is not None:
            self._kept[key] = pieces
        article_table, device = self.article_table, self.hardware.device
        if self.adapter is not None:
            article_table = replace(
                article_table,
                appeal=article_table.appeal.addmv(
                    article_table.rows, self.adapter.weight.detach()[0]
                ),
            )
        totals = torch.zeros(len(readers), self._length, device=device)
        for batch, owners in pieces:
            totals.index_add_(0, owners, self._each(user, article_table, batch))
        return totals.div_(on(device, self.examples.sizes.impressions[readers, None].clip(min=1)))

    def _each(self, user: nn.Module, article_table: ArticleTable, batch: Batch) -> Tensor:
        history, candidates = batch.with_context(
            article_table[batch.history], article_table[batch.candidates]
        )
        shift = article_table.appeal.new_zeros(*batch.candidates.shape, 1, requires_grad=True)
        gradients = ReaderGradients(
            user,
            lambda: click_losses(user(history, candidates.shifted(shift)), batch, self.loss),
            shift,
        )
        parts = [gradients.vectors()]
        if self.adapter is not None and self.adapter.weight.requires_grad:
            pulls = gradients.of_inputs[0][:, 0, :, 0]
            news = embedding_bag(
                batch.candidates[:, 0],
                article_table.rows,
                None,
                mode="sum",
                per_sample_weights=pulls,
            )
            parts.insert(0 if trainable(self.model)[0] is self.adapter.weight else 1, news)
        return torch.cat(parts, 1)

    def _pieces(self, readers: Readers, again: bool) -> list[Piece]:
        impressions, owners, clicks, shown = self.examples.impressions_of(readers)
        device, pieces = self.hardware.device, []
        for places, history, width in like_sized(clicks, shown, 0, device):
            numbers, own = (on(device, each[places]) for each in (impressions, owners))
            pieces.append(
                Piece(self.examples.batch(Chunk(numbers[:, None], history, width, True)), own)
            )
        cells = sum(piece.cells for each in (pieces, *self._kept.values()) for piece in each)
        has_content = (
            self.article_table.content.shape[1] > 1
        )  # or else no similarity is worth keeping
        if again and has_content and cells <= MEMO_VALUES:
            return [Piece(batch._replace(memo=[]), own) for batch, own in pieces]
        return pieces
