"""NRMS (Wu et al., 2019): self-attention and pooling, over words and then over clicks."""

from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import PooledAttention, dot_scores
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

HEADS = 16
DIM = 256


class NrmsNewsEncoder(nn.Module):
    """Self-attention and pooling over a title's words."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.title = PooledAttention(sizes.word, HEADS, DIM // HEADS)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        vectors: Tensor = self.title(*text.title)
        return vectors


class NrmsUserEncoder(nn.Module):
    """Self-attention and pooling over the clicked articles."""

    def __init__(self, dim: int, heads: int = HEADS) -> None:
        super().__init__()
        self.clicks = PooledAttention(dim, heads, dim // heads)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        reader = self.clicks(history.content(), history.present)
        return dot_scores(reader, candidates)


MODEL = Architecture(news=NrmsNewsEncoder, user=NrmsUserEncoder, dim=DIM, batched=True)
