"""FedRec's model (Qi et al., 2020): attention for lasting interest, and a GRU for recent."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import (
    Convolution,
    PooledAttention,
    Pooling,
    Recurrent,
    dot_scores,
)
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

HEADS, DIM, RECENT = 20, 400, 20


class NewsEncoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.convolution, self.dropout = Convolution(sizes.word, DIM), nn.Dropout()
        self.title = PooledAttention(DIM, HEADS, DIM // HEADS)

    def forward(self, text: Text) -> Tensor:
        words, present = text.title
        vectors: Tensor = self.title(self.convolution(self.dropout(words), present), present)
        return vectors


class UserEncoder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.lasting, self.recent = PooledAttention(dim, HEADS, dim // HEADS), Recurrent(dim, dim)
        self.both = Pooling(dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        clicks, present = history.content(), history.present
        latest = present.argsort(dim=-1, stable=True)[..., -RECENT:]
        recent = self.recent(
            clicks.take_along_dim(latest[..., None], -2), present.gather(-1, latest)
        )
        interests = torch.stack([self.lasting(clicks, present), recent], -2)
        return dot_scores(self.both(interests), candidates)


MODEL = Architecture(NewsEncoder, UserEncoder, DIM, batched=True)
