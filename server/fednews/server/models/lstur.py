"""LSTUR (An et al., 2019): a GRU over clicks, started from the reader's own vector."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import (
    PooledConvolution,
    Recurrent,
    dot_scores,
)
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

FILTERS, LABEL = 300, 50
DIM = FILTERS + 2 * LABEL


class NewsEncoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.title = PooledConvolution(sizes.word, FILTERS)
        self.category = nn.Linear(sizes.categories, LABEL, bias=False)
        self.subcategory = nn.Linear(sizes.subcategories, LABEL, bias=False)

    def forward(self, text: Text) -> Tensor:
        labels = self.category(text.category), self.subcategory(text.subcategory)
        return torch.cat([self.title(*text.title), *labels], -1)


class UserEncoder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = Recurrent(dim, dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        reader = self.clicks(history.content(), history.present, history.personal)
        return dot_scores(reader, candidates)


MODEL = Architecture(NewsEncoder, UserEncoder, DIM, personal=DIM, batched=True)
