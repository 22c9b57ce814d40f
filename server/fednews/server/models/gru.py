"""GRU (Okura et al., 2017): a denoising autoencoder for articles, and a GRU over clicks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import Recurrent, dot_scores, glorot
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

DIM = 256
CORRUPTION = 0.3  # the share of words that pretraining hides


class GruNewsEncoder(nn.Module):
    """The encoding half of a denoising autoencoder over a title's bag of words."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.encode = glorot(sizes.word, DIM)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        vectors: Tensor = self.encode(_bag_of_words(*text.title)).tanh()
        return vectors

    def pretraining_loss(self, text: Text) -> Tensor:
        """Return the error in rebuilding titles from some of their words, by the same weights."""
        words, present = text.title
        kept = present & (torch.rand(present.shape).to(present.device) > CORRUPTION)
        encoded = self.encode(_bag_of_words(words, kept)).tanh()
        rebuilt = encoded @ self.encode.weight
        return mse_loss(rebuilt, _bag_of_words(words, present))


class GruUserEncoder(nn.Module):
    """A GRU over the clicked articles, oldest first."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = Recurrent(dim, dim)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        reader = self.clicks(history.content(), history.present)
        return dot_scores(reader, candidates)


def _bag_of_words(words: Tensor, present: Tensor) -> Tensor:
    """Return the sum of the word vectors, over the square root of their number: [..., width]."""
    total = (words * present[..., None]).sum(-2)
    count = present.sum(-1, keepdim=True).clamp(min=1)
    return total / count.sqrt()


MODEL = Architecture(news=GruNewsEncoder, user=GruUserEncoder, dim=DIM, batched=True)
