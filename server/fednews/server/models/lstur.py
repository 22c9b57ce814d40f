"""LSTUR (An et al., 2019): a GRU over clicks, started from the reader's own vector."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import PooledConvolution, Recurrent, dot_scores
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

FILTERS = 300
LABEL = 50  # the width of a category's vector, and of a subcategory's
DIM = FILTERS + 2 * LABEL


class LsturNewsEncoder(nn.Module):
    """A convolution and pooling over the title, joined to vectors for the two categories."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.title = PooledConvolution(sizes.word, FILTERS)
        self.category = nn.Linear(sizes.categories, LABEL, bias=False)
        self.subcategory = nn.Linear(sizes.subcategories, LABEL, bias=False)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        category = self.category(text.category)
        subcategory = self.subcategory(text.subcategory)
        title = self.title(*text.title)
        return torch.cat([title, category, subcategory], -1)


class LsturUserEncoder(nn.Module):
    """A GRU over the clicked articles, whose first state is the reader's own vector."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = Recurrent(dim, dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        reader = self.clicks(history.content(), history.present, start=history.personal)
        return dot_scores(reader, candidates)


MODEL = Architecture(
    news=LsturNewsEncoder, user=LsturUserEncoder, dim=DIM, personal=DIM, batched=True
)
