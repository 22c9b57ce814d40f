"""DKN (Wang et al., 2018): convolutions over words and entities; the candidate picks the clicks."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import Convolution, attend
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

WINDOWS = (1, 2, 3)  # in words
FILTERS = 100  # for each size of window
HIDDEN = 64
DIM = len(WINDOWS) * FILTERS


class DknNewsEncoder(nn.Module):
    """Convolutions over a title's words and their entities, with each filter's maximum kept."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.align = nn.Linear(sizes.entity, sizes.entity)
        width = sizes.word + sizes.entity
        self.windows = nn.ModuleList(Convolution(width, FILTERS, window) for window in WINDOWS)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        words, present = text.title
        entities, _ = text.entities
        channels = torch.cat([words, self.align(entities).tanh()], -1)
        features = torch.cat([window(channels, present) for window in self.windows], -1)
        return (features * present[..., None]).amax(-2)


class DknUserEncoder(nn.Module):
    """Attention over clicks that is aimed by each candidate, and a small network that scores."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.click = nn.Linear(dim, HIDDEN)
        self.candidate = nn.Linear(dim, HIDDEN, bias=False)
        self.weigh = nn.Linear(HIDDEN, 1)
        self.predict = nn.Sequential(nn.Linear(2 * dim, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        clicks = history.content()
        shown = candidates.content()
        # [readers, impressions, candidates, history, HIDDEN]
        pairs = self.click(clicks)[..., None, :, :] + self.candidate(shown)[..., None, :]
        logits = self.weigh(pairs.tanh())[..., 0]
        reader = attend(logits, clicks, history.present)  # a vector for each candidate
        scores: Tensor = self.predict(torch.cat([reader, shown], -1))[..., 0]
        return scores + (reader * shown).sum(-1)


MODEL = Architecture(
    news=DknNewsEncoder, user=DknUserEncoder, dim=DIM, reads=("entities",), batched=True
)
