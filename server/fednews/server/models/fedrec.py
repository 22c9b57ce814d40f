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

HEADS = 20
DIM = 400
RECENT = 20  # the clicks that the GRU reads


class FedRecNewsEncoder(nn.Module):
    """A convolution, self-attention and pooling over a title's words."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.convolution = Convolution(sizes.word, DIM)
        self.dropout = nn.Dropout()
        self.title = PooledAttention(DIM, HEADS, DIM // HEADS)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        words, present = text.title
        features = self.convolution(self.dropout(words), present)
        vectors: Tensor = self.title(features, present)
        return vectors


class FedRecUserEncoder(nn.Module):
    """Self-attention over all clicks and a GRU over the latest, pooled into one vector."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.lasting = PooledAttention(dim, HEADS, dim // HEADS)
        self.recent = Recurrent(dim, dim)
        self.both = Pooling(dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        clicks = history.content()
        present = history.present
        # Sorting moves the padding to the front, so the last places hold the latest clicks.
        latest = present.argsort(dim=-1, stable=True)[..., -RECENT:]
        latest_clicks = clicks.take_along_dim(latest[..., None], -2)
        recent = self.recent(latest_clicks, present.gather(-1, latest))
        lasting = self.lasting(clicks, present)
        interests = torch.stack([lasting, recent], -2)
        return dot_scores(self.both(interests), candidates)


MODEL = Architecture(news=FedRecNewsEncoder, user=FedRecUserEncoder, dim=DIM, batched=True)
