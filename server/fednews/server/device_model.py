"""All that a device computes: held vectors, moved by the round's adapter, into the user model."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, softplus

from fednews.server.user_model import USER_MODELS, News
from fednews.shared.catalogue import Epoch

ABSENT = 0  # in a batch, article i has the number i + 1
MAX_CLICKS = 4  # of one impression, in training


class Batch(NamedTuple):
    history: Tensor  # [readers, impressions, history]
    candidates: Tensor  # [readers, impressions, candidates]
    clicked: Tensor  # [readers, impressions, candidates]


@dataclass(frozen=True)
class Shelf:
    """Articles by their number in a batch."""

    content: Tensor
    appeal: Tensor
    categories: Tensor
    rows: Tensor  # of the scaled basis

    @classmethod
    def of(cls, vectors: Tensor, categories: Tensor, rows: Tensor | None = None) -> "Shelf":
        """Shelve news vectors: [articles, 1 + dim]."""
        return cls(
            pad(vectors[:, 1:], (0, 0, 1, 0)),
            pad(vectors[:, 0], (1, 0)),
            pad(categories, (1, 0), value=-1),
            vectors.new_empty(0) if rows is None else pad(rows, (0, 0, 1, 0)),
        )

    @classmethod
    def held(cls, epoch: Epoch, device: torch.device) -> "Shelf":
        arrays = epoch.vectors(), epoch.categories, epoch.rows()
        return cls.of(*(torch.tensor(array, device=device) for array in arrays))

    def __getitem__(self, numbers: Tensor) -> News:
        flat = numbers.flatten()
        return News(
            embedding(numbers, self.content),
            self.appeal.index_select(0, flat).view_as(numbers),
            self.categories.index_select(0, flat).view_as(numbers),
            numbers != ABSENT,
        )


def click_losses(scores: Tensor, batch: Batch) -> Tensor:
    """Return each reader's loss: a smooth 1 - AUC, as a mean over the reader's impressions."""
    is_click, places = batch.clicked.float().topk(min(MAX_CLICKS, scores.shape[-1]))
    is_skip = ((batch.candidates != ABSENT) & ~batch.clicked).float()
    scores = 2 * scores.float()
    # [readers, impressions, clicks, candidates]
    misorder = softplus(scores[..., None, :] - scores.gather(-1, places)[..., None])
    total = ((misorder * is_skip[..., None, :]).sum(-1) * is_click).sum(-1)
    return (total / (is_click.sum(-1) * is_skip.sum(-1)).clamp(min=1)).mean(-1)


class DeviceModel(nn.Module):
    """The gradient of `adapter` is the news gradient, projected and scaled: (Bᵀ G P)ᵀ diag(s)."""

    def __init__(self, model: str, epoch: Epoch) -> None:
        super().__init__()
        self.user = USER_MODELS[model](epoch.codes.shape[1])
        self.adapter = None
        if epoch.directions:
            self.adapter = nn.Linear(epoch.basis.by_category.shape[1], epoch.directions, bias=False)

    def forward(self, shelf: Shelf, batch: Batch) -> Tensor:
        """Return each reader's loss."""
        history, candidates = shelf[batch.history], shelf[batch.candidates]
        if self.adapter is not None:
            candidates = _shifted(candidates, self.adapter(embedding(batch.candidates, shelf.rows)))
            if self.adapter.out_features > 1:  # the appeal of a past click is not read
                history = _shifted(history, self.adapter(embedding(batch.history, shelf.rows)))
        return click_losses(self.user(history, candidates), batch)


def _shifted(news: News, shift: Tensor) -> News:
    content = news.content
    if shift.shape[-1] > 1:
        content = content + pad(shift[..., 1:], (0, content.shape[-1] + 1 - shift.shape[-1]))
    return news._replace(content=content, appeal=news.appeal + shift[..., 0])
