"""PP-Rec (Qi et al., 2021): a gate between interest and popularity. No click is ever counted."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import (
    PooledAttention,
    Pooling,
    dot_scores,
)
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

HEADS, DIM, HIDDEN = 20, 400, 100
AGES = 24  # buckets, three for each doubling of the hours


class NewsEncoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.words = PooledAttention(sizes.word, HEADS, DIM // HEADS)
        self.entities = PooledAttention(sizes.entity, HEADS, DIM // HEADS)
        self.views = Pooling(DIM)

    def forward(self, text: Text) -> Tensor:
        entities, named = text.entities
        # The tokens that name an entity, first, so that attention need not run over the rest.
        order = named.argsort(dim=-1, descending=True, stable=True)[
            ..., : max(1, int(named.sum(-1).max()))
        ]
        entities, named = entities.take_along_dim(order[..., None], -2), named.gather(-1, order)
        views = [self.words(*text.title), self.entities(entities, named)]
        vectors: Tensor = self.views(torch.stack(views, -2))
        return vectors


class UserEncoder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = PooledAttention(dim, HEADS, dim // HEADS)
        self.by_content, self.by_age, self.age_gate, self.gate = (
            nn.Sequential(nn.Linear(width, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1), nn.Flatten(-2))
            for width in (dim, AGES, dim + AGES, dim)
        )

    def forward(self, history: News, candidates: News) -> Tensor:
        assert candidates.ages is not None
        reader, shown = self.clicks(history.content(), history.present), candidates.content()
        bucket = (3 * (1 + candidates.ages).log2()).long().clamp(max=AGES - 1)
        age = one_hot(bucket, AGES).to(shown.dtype)
        timely = self.age_gate(torch.cat([shown, age], -1)).sigmoid()
        popularity = (1 - timely) * self.by_content(shown) + timely * self.by_age(age)
        herd = self.gate(reader[..., None, :]).sigmoid()
        scores: Tensor = (1 - herd) * dot_scores(reader, candidates) + herd * popularity
        return scores


MODEL = Architecture(NewsEncoder, UserEncoder, DIM, reads=("entities", "ages"), batched=True)
