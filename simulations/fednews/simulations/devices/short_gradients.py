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
FEWEST_TO_SHARE = 500  # readers, for it to be worth sharing them between cores
MOST_AT_ONCE = 10_000  # readers, on one core


class Piece(NamedTuple):
    """A batch of impressions, each as if it were a reader's only one."""

    batch: Batch
    owners: Tensor  # places among the readers

    @property
    def cells(self) -> int:
        """The number of values that keeping this piece for a later round takes."""
        history = self.batch.history.shape[-1]
        return (history + BESIDE_SIMILARITIES) * self.batch.candidates.numel()


@dataclass
class ShortGradients:
    """Computes readers' gradients of the default model, impression by impression."""

    model: nn.Module  # whose trainable weights are those of `user` and `adapter`
    user: nn.Module
    adapter: nn.Linear | None  # from an article's basis row to its appeal
    article_table: ArticleTable
    examples: Examples
    loss: str
    hardware: Hardware
    _kept: dict[bytes, list[Piece]] = field(default_factory=dict)  # by their readers

    def of(self, readers: Readers) -> Tensor:
        """Return each reader's gradient, unclipped: [readers, weights]."""
        return self._of(self.user, readers, again=False)

    def clipped_sum(self, readers: Readers, clip: float, again: bool) -> Tensor:
        """Clip each reader's gradient, and return their sum: [weights].

        `again` says that just these readers will be asked in a later round too.
        """

        def add(user: nn.Module, part: Readers, total: Tensor) -> None:
            gradients = self._of(user, part, again)
            factors = clip_factors(torch.linalg.vector_norm(gradients, dim=1), clip)
            total.addmv_(gradients.nan_to_num_(nan=0, posinf=0, neginf=0).T, factors)

        device = self.hardware.device
        cores = workers(device) if len(readers) >= FEWEST_TO_SHARE else 1
        parts_per_core = len(readers) // (cores * MOST_AT_ONCE) + 1
        parts = np.array_split(readers, cores * parts_per_core)
        return add_up(self.user, parts, add, shape=(self._length,), device=device).double()

    @property
    def _length(self) -> int:
        return sum(weight.numel() for weight in trainable(self.model))

    def _of(self, user: nn.Module, readers: Readers, again: bool) -> Tensor:
        key = readers.tobytes()
        pieces = self._kept.pop(key, None) or self._pieces(readers, again)
        if again and pieces and pieces[0].batch.memo is not None:
            self._kept[key] = pieces
        table = self.article_table
        if self.adapter is not None:
            appeal = table.appeal.addmv(table.rows, self.adapter.weight.detach()[0])
            table = replace(table, appeal=appeal)
        device = self.hardware.device
        totals = torch.zeros(len(readers), self._length, device=device)
        for batch, owners in pieces:
            totals.index_add_(0, owners, self._of_impressions(user, table, batch))
        counts = self.examples.sizes.impressions[readers, None].clip(min=1)
        return totals.div_(on(device, counts))

    def _of_impressions(self, user: nn.Module, article_table: ArticleTable, batch: Batch) -> Tensor:
        """Return each impression's gradient: [impressions, weights]."""
        history, candidates = batch.with_context(
            article_table[batch.history], article_table[batch.candidates]
        )
        # Adding these zeros to the candidates' appeal gives the loss's gradient for it.
        shift = article_table.appeal.new_zeros(*batch.candidates.shape, 1, requires_grad=True)
        gradients = ReaderGradients(
            user,
            lambda: click_losses(user(history, candidates.shifted(shift)), batch, self.loss),
            shift,
        )
        parts = [gradients.vectors()]
        if self.adapter is not None and self.adapter.weight.requires_grad:
            [of_shift] = gradients.of_inputs
            of_adapter = embedding_bag(
                batch.candidates[:, 0],
                article_table.rows,
                mode="sum",
                per_sample_weights=of_shift[:, 0, :, 0],
            )
            adapter_is_first = trainable(self.model)[0] is self.adapter.weight
            parts.insert(0 if adapter_is_first else 1, of_adapter)
        return torch.cat(parts, 1)

    def _pieces(self, readers: Readers, again: bool) -> list[Piece]:
        """Batch the readers' impressions, with a memo of similarities if that is worth keeping."""
        sizes = self.examples.impressions_of(readers)
        device = self.hardware.device
        pieces = []
        for group in like_sized(sizes.history, sizes.candidates, article_values=0, device=device):
            impressions = on(device, sizes.impressions[group.places])
            chunk = Chunk(impressions[:, None], group.history, group.candidates, one_history=True)
            owners = on(device, sizes.owners[group.places])
            pieces.append(Piece(self.examples.batch(chunk), owners))
        cells = sum(piece.cells for each in (pieces, *self._kept.values()) for piece in each)
        # Without content, no similarity is worth keeping.
        has_content = self.article_table.content.shape[1] > 1
        if again and has_content and cells <= MEMO_VALUES:
            return [Piece(batch._replace(memo=[]), owners) for batch, owners in pieces]
        return pieces
