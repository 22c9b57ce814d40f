"""PP-Rec (Qi et al., 2021): a gate between interest and popularity. No click is ever counted."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import PooledAttention, Pooling, dot_scores
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

HEADS = 20
DIM = 400
HIDDEN = 100
AGES = 24  # buckets, three for each doubling of the hours


class PpRecNewsEncoder(nn.Module):
    """Self-attention over a title's words and over its entities, pooled into one vector."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.words = PooledAttention(sizes.word, HEADS, DIM // HEADS)
        self.entities = PooledAttention(sizes.entity, HEADS, DIM // HEADS)
        self.views = Pooling(DIM)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        entities, named = text.entities
        # The tokens that name an entity, first, so that attention need not run over the rest.
        most_named = max(1, int(named.sum(-1).max()))
        places = torch.arange(named.shape[-1], device=named.device)
        order = (named * len(places) - places).topk(most_named).indices
        entities = entities.take_along_dim(order[..., None], -2)
        named = named.gather(-1, order)
        views = [self.words(*text.title), self.entities(entities, named)]
        vectors: Tensor = self.views(torch.stack(views, -2))
        return vectors


class PpRecUserEncoder(nn.Module):
    """Mixes a reader's interest with a popularity that is predicted from content and age."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = PooledAttention(dim, HEADS, dim // HEADS)
        self.by_content = _scorer(dim)
        self.by_age = _scorer(AGES)
        self.age_gate = _scorer(dim + AGES)
        self.gate = _scorer(dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        assert candidates.ages is not None
        reader = self.clicks(history.content(), history.present)
        shown = candidates.content()
        bucket = (3 * (1 + candidates.ages).log2()).long().clamp(max=AGES - 1)
        age = one_hot(bucket, AGES).to(shown.dtype)
        age_share = self.age_gate(torch.cat([shown, age], -1)).sigmoid()
        popularity = (1 - age_share) * self.by_content(shown) + age_share * self.by_age(age)
        popular_share = self.gate(reader[..., None, :]).sigmoid()
        interest = dot_scores(reader, candidates)
        scores: Tensor = (1 - popular_share) * interest + popular_share * popularity
        return scores


def _scorer(width: int) -> nn.Module:
    """Return a small network from vectors, [..., items, width], to numbers, [..., items]."""
    return nn.Sequential(nn.Linear(width, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1), nn.Flatten(-2))


MODEL = Architecture(
    news=PpRecNewsEncoder, user=PpRecUserEncoder, dim=DIM, reads=("entities", "ages"), batched=True
)
