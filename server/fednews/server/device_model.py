"""All that a device computes: held vectors, moved by the round's adapter, into the user model."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import embedding, softplus

from fednews.server.shelf import ABSENT, Shelf
from fednews.server.user_model import USER_MODELS
from fednews.shared.catalogue import MAX_CLICKS, Epoch


class Batch(NamedTuple):
    history: Tensor  # [readers, impressions or 1 for all of them, history]
    candidates: Tensor  # [readers, impressions, candidates]
    clicked: Tensor  # [readers, impressions, candidates]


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
        """Return the scores: [readers, impressions, candidates]."""
        history, candidates = shelf[batch.history], shelf[batch.candidates]
        if self.adapter is not None:
            candidates = candidates.shifted(self.adapter(embedding(batch.candidates, shelf.rows)))
            if self.adapter.out_features > 1:  # the appeal of a past click is not read
                history = history.shifted(self.adapter(embedding(batch.history, shelf.rows)))
        scores: Tensor = self.user(history, candidates)
        return scores
