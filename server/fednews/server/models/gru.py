"""GRU (Okura et al., 2017): a denoising autoencoder for articles, and a GRU over clicks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import (
    Recurrent,
    dot_scores,
    glorot,
)
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

DIM, CORRUPTION = 256, 0.3


class NewsEncoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.encode = glorot(sizes.word, DIM)

    def forward(self, text: Text) -> Tensor:
        vectors: Tensor = self.encode(_bag(*text.title)).tanh()
        return vectors

    def pretraining_loss(self, text: Text) -> Tensor:
        """Rebuild a title from some of its words, through the same weights."""
        words, present = text.title
        left = present & (torch.rand(present.shape).to(present.device) > CORRUPTION)
        rebuilt = self.encode(_bag(words, left)).tanh() @ self.encode.weight
        return mse_loss(rebuilt, _bag(words, present))


class UserEncoder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = Recurrent(dim, dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        return dot_scores(self.clicks(history.content(), history.present), candidates)


def _bag(words: Tensor, present: Tensor) -> Tensor:
    return (words * present[..., None]).sum(-2) / present.sum(-1, keepdim=True).clamp(min=1).sqrt()


MODEL = Architecture(NewsEncoder, UserEncoder, DIM, batched=True)
