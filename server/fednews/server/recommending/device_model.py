"""The model that a device trains: the user model, on held vectors that an adapter moves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, softplus
from torch.nn.utils import vector_to_parameters

from fednews.server.models.architecture import architecture
from fednews.server.recommending.article_table import ABSENT, ArticleTable, News
from fednews.shared.catalogue import MAX_CLICKS, Epoch


class Batch(NamedTuple):
    """Some readers' impressions, with articles as their numbers in an `ArticleTable`."""

    history: Tensor  # [readers, impressions or 1 for all of them, history]
    candidates: Tensor  # [readers, impressions, candidates]
    clicked: Tensor  # [readers, impressions, candidates]
    ages: Tensor | None = None  # of the candidates, in hours
    personal: Tensor | None = None  # [readers, impressions, size]
    memo: list[object] | None = None  # where `News.kept` keeps its result between rounds

    def with_context(self, history: News, candidates: News) -> tuple[News, News]:
        """Return the history and the candidates, with the batch's other inputs attached."""
        history = replace(history, personal=self.personal, memo=self.memo)
        return history, replace(candidates, ages=self.ages)

    def adapted(self, article_table: ArticleTable, adapter: nn.Linear | None) -> tuple[News, News]:
        """Return the history and the candidates, moved by a linear map of their basis rows."""
        history, candidates = self.with_context(
            article_table[self.history], article_table[self.candidates]
        )
        if adapter is not None:
            candidates = candidates.shifted(adapter(embedding(self.candidates, article_table.rows)))
            if adapter.out_features > 1:  # the appeal of a past click is not read
                history = history.shifted(adapter(embedding(self.history, article_table.rows)))
        return history, candidates


def click_losses(scores: Tensor, batch: Batch, loss: str = "pairwise") -> Tensor:
    """Return each reader's loss, as a mean over impressions and then over their clicks.

    "pairwise" is a smooth 1 - AUC. "softmax" sets each click against all that were not clicked.
    """
    # [readers, impressions, clicks]: where each click is, and 0 in is_click for a spare slot.
    is_click, places = batch.clicked.float().topk(min(MAX_CLICKS, scores.shape[-1]))
    is_skip = ((batch.candidates != ABSENT) & ~batch.clicked).float()
    if loss == "softmax":
        skips = scores.float().masked_fill(is_skip == 0, -1e4).logsumexp(-1, keepdim=True)
        each = softplus(skips - scores.float().gather(-1, places))
        return ((each * is_click).sum(-1) / is_click.sum(-1).clamp(min=1)).mean(-1)
    scores = 2 * scores.float()
    # [readers, impressions, clicks, candidates]
    misorder = softplus(scores[..., None, :] - scores.gather(-1, places)[..., None])
    total = ((misorder * is_skip[..., None, :]).sum(-1) * is_click).sum(-1)
    return (total / (is_click.sum(-1) * is_skip.sum(-1)).clamp(min=1)).mean(-1)


class DeviceModel(nn.Module):
    """The user model and the round's adapter: all the weights that a device has a gradient for.

    The gradient of `adapter` is the news gradient, projected and scaled: (Bᵀ G P)ᵀ diag(s).
    """

    def __init__(self, model: str, epoch: Epoch, residual: bool = False) -> None:
        super().__init__()
        self.user = architecture(model, residual).user(epoch.vectors.dim)
        self.adapter = None
        if epoch.directions:
            rank = epoch.basis.by_category.shape[1]
            self.adapter = nn.Linear(rank, epoch.directions, bias=False)
        self.eval()

    def forward(self, article_table: ArticleTable, batch: Batch) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        scores: Tensor = self.user(*batch.adapted(article_table, self.adapter))
        return scores


@torch.no_grad()
def newcomer_scores(
    model: str, epoch: Epoch, weights: NDArray[np.float32], ages: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Return a device's score of each of the epoch's articles, for a reader with no history.

    `ages` are those articles', in whole hours.
    """
    device_model = DeviceModel(model, epoch)
    vector_to_parameters(torch.tensor(weights), device_model.parameters())
    candidates = torch.arange(1, len(epoch.ids) + 1)[None, None]
    batch = Batch(
        history=torch.full((1, 1, 1), ABSENT),
        candidates=candidates,
        clicked=candidates < 0,  # none is
        ages=torch.tensor(ages)[None, None],
    )
    scores = device_model(ArticleTable.held(epoch, torch.device("cpu")), batch)
    return np.asarray(scores.flatten(), np.float64)
