"""DKN (Wang et al., 2018): convolutions over words and entities; the candidate picks the clicks."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import (
    Convolution,
    attend,
)
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

WINDOWS, FILTERS, HIDDEN = (1, 2, 3), 100, 64


class NewsEncoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.align = nn.Linear(sizes.entity, sizes.entity)
        width = sizes.word + sizes.entity
        self.windows = nn.ModuleList(Convolution(width, FILTERS, window) for window in WINDOWS)

    def forward(self, text: Text) -> Tensor:
        words, present = text.title
        channels = torch.cat([words, self.align(text.entities[0]).tanh()], -1)
        features = torch.cat([window(channels, present) for window in self.windows], -1)
        return (features * present[..., None]).amax(-2)


class UserEncoder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.click, self.candidate = nn.Linear(dim, HIDDEN), nn.Linear(dim, HIDDEN, bias=False)
        self.weigh = nn.Linear(HIDDEN, 1)
        self.predict = nn.Sequential(nn.Linear(2 * dim, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))

    def forward(self, history: News, candidates: News) -> Tensor:
        clicks, shown = history.content(), candidates.content()
        pairs = self.click(clicks)[..., None, :, :] + self.candidate(shown)[..., None, :]
        reader = attend(self.weigh(pairs.tanh())[..., 0], clicks, history.present)
        scores: Tensor = self.predict(torch.cat([reader, shown], -1))[..., 0]
        return scores + (reader * shown).sum(-1)


MODEL = Architecture(
    NewsEncoder, UserEncoder, len(WINDOWS) * FILTERS, reads=("entities",), batched=True
)
