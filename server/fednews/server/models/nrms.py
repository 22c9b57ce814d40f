"""NRMS (Wu et al., 2019): self-attention and pooling, over words and then over clicks."""

from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import PooledAttention, dot_scores
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

HEADS, DIM = 16, 256


class NewsEncoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.title = PooledAttention(sizes.word, HEADS, DIM // HEADS)

    def forward(self, text: Text) -> Tensor:
        vectors: Tensor = self.title(*text.title)
        return vectors


class UserEncoder(nn.Module):
    def __init__(self, dim: int, heads: int = HEADS) -> None:
        super().__init__()
        self.clicks = PooledAttention(dim, heads, dim // heads)

    def forward(self, history: News, candidates: News) -> Tensor:
        return dot_scores(self.clicks(history.content(), history.present), candidates)


MODEL = Architecture(NewsEncoder, UserEncoder, DIM, batched=True)
