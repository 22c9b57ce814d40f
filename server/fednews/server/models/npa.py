"""NPA (Wu et al., 2019): attention over words and over clicks, both keyed by the reader."""

from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import PooledConvolution, Pooling, dot_scores
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

DIM = 400
PERSONAL = 50  # the size of a reader's own vector


class NpaNewsEncoder(nn.Module):
    """A convolution over the title, pooled with a query from the reader's own vector."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.title = PooledConvolution(sizes.word, DIM, PERSONAL)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        vectors: Tensor = self.title(*text.title, text.personal)
        return vectors


class NpaUserEncoder(nn.Module):
    """Pooling over the clicked articles, with a query from the reader's own vector."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.clicks = Pooling(dim, PERSONAL)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        reader = self.clicks(history.content(), history.present, history.personal)
        return dot_scores(reader, candidates)


MODEL = Architecture(
    news=NpaNewsEncoder,
    user=NpaUserEncoder,
    dim=DIM,
    personal=PERSONAL,
    personal_news=True,
    batched=True,
)
