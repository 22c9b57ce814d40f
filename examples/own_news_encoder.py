"""A whole model of your own: fednews simulate --model examples/own_news_encoder.py:MODEL ..."""

import torch
from torch import Tensor, nn

from fednews.server.models import Architecture, News, Pooling, Sizes, Text, dot_scores

DIM = 64


class NewsEncoder(nn.Module):
    """Pools a title's words, and adds a vector for the category."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.words = nn.Sequential(nn.Linear(sizes.word, DIM), nn.LayerNorm(DIM), nn.GELU())
        self.pooling = Pooling(DIM)
        self.category = nn.Parameter(torch.zeros(sizes.categories, DIM))

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        words, present = text.title  # [..., words, sizes.word] and [..., words]
        title: Tensor = self.pooling(self.words(words), present)
        return title + text.category @ self.category


class UserEncoder(nn.Module):
    """Pools the clicked articles into one vector for the reader."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.pooling = Pooling(dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        return dot_scores(self.pooling(history.content(), history.present), candidates)


MODEL = Architecture(NewsEncoder, UserEncoder, DIM, preset={"residual": True})
