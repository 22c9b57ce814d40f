"""A model of your own: fednews simulate --model examples/own_model.py:MODEL ..."""

import torch
from torch import Tensor, nn

from fednews.server.models import Architecture, News


class UserEncoder(nn.Module):
    """Learns how far to trust three signs that a reader will like a candidate."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        # Noise falls on every weight, so have few, and start where the ranking is already good.
        self.trust = nn.Linear(3, 1, bias=False)
        nn.init.zeros_(self.trust.weight)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        # These two are [readers, impressions, history, candidates]. Padding has 0 in both.
        similarity = history.similarity(candidates)
        same_category = history.categories[..., None] == candidates.categories[..., None, :]

        clicks = history.present.sum(-1, keepdim=True).clamp(min=1)
        in_category = same_category.sum(-2)
        likeness = similarity.sum(-2) / clicks
        habit = (in_category / clicks).sqrt()
        likeness_in_category = (similarity * same_category).sum(-2) / (in_category + 1)

        # The factors give the signs about the same spread, so that one step suits all three.
        signs = torch.stack([10 * likeness, 3 * habit, 10 * likeness_in_category], -1)
        correction: Tensor = self.trust(signs)[..., 0]
        return 4 * likeness + correction + candidates.appeal


# With no news encoder of its own, it reads the default model's vectors, and takes its preset.
MODEL = Architecture(news=None, user=UserEncoder, batched=True)
