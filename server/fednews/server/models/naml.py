"""NAML (Wu et al., 2019): attention within each view of an article, and then over the views."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import (
    PooledConvolution,
    Pooling,
    dot_scores,
)
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

DIM, LABEL = 400, 100


class NewsEncoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.title, self.abstract = (PooledConvolution(sizes.word, DIM) for _ in range(2))
        self.category, self.subcategory = (
            nn.Sequential(nn.Linear(count, LABEL, bias=False), nn.Linear(LABEL, DIM), nn.ReLU())
            for count in (sizes.categories, sizes.subcategories)
        )
        self.views = Pooling(DIM)

    def forward(self, text: Text) -> Tensor:
        views = [self.title(*text.title), self.abstract(*text.abstract)]
        views += [self.category(text.category), self.subcategory(text.subcategory)]
        vectors: Tensor = self.views(torch.stack(views, -2))
        return vectors


class UserEncoder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = Pooling(dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        return dot_scores(self.clicks(history.content(), history.present), candidates)


MODEL = Architecture(NewsEncoder, UserEncoder, DIM, reads=("abstract",), batched=True)
