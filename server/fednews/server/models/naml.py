"""NAML (Wu et al., 2019): attention within each view of an article, and then over the views."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import PooledConvolution, Pooling, dot_scores
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

DIM = 400
LABEL = 100  # the width of a category's vector, before it is widened to DIM


class NamlNewsEncoder(nn.Module):
    """Pooling over four views of an article: title, abstract, category and subcategory."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.title = PooledConvolution(sizes.word, DIM)
        self.abstract = PooledConvolution(sizes.word, DIM)
        self.category = _label_encoder(sizes.categories)
        self.subcategory = _label_encoder(sizes.subcategories)
        self.views = Pooling(DIM)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        views = [
            self.title(*text.title),
            self.abstract(*text.abstract),
            self.category(text.category),
            self.subcategory(text.subcategory),
        ]
        vectors: Tensor = self.views(torch.stack(views, -2))
        return vectors


class NamlUserEncoder(nn.Module):
    """Pooling over the clicked articles."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = Pooling(dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        reader = self.clicks(history.content(), history.present)
        return dot_scores(reader, candidates)


def _label_encoder(labels: int) -> nn.Module:
    """Return a network from a one-hot label to a vector: [..., DIM]."""
    return nn.Sequential(nn.Linear(labels, LABEL, bias=False), nn.Linear(LABEL, DIM), nn.ReLU())


MODEL = Architecture(
    news=NamlNewsEncoder, user=NamlUserEncoder, dim=DIM, reads=("abstract",), batched=True
)
