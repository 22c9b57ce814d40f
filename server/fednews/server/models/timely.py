"""The default model with each candidate's age added, for logs that have no content to compare."""

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.attentive import AttentiveUser
from fednews.server.recommending.article_table import News

# Scores are learnt for the ages 0, 1, 3, 7, 15 and 31 hours, and interpolated between them. All
# older articles count as the last: drawn negatives are never older than two days, and a model must
# not learn from that.
KNOTS = 6


class TimelyUser(AttentiveUser):
    """The default user model plus a bias by age, which starts at zero like the other weights."""

    AGE_GAIN = 2.0

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.by_age = nn.Linear(1, KNOTS, bias=False)
        nn.init.zeros_(self.by_age.weight)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        assert candidates.ages is not None
        place = (1 + candidates.ages).log2().clamp(max=KNOTS - 1)
        below = place.floor().long().clamp(max=KNOTS - 2)
        biases = self.by_age(torch.ones_like(place[..., :1])).float()  # [..., KNOTS]
        younger = biases.gather(-1, below)
        older = biases.gather(-1, below + 1)
        bias: Tensor = younger.lerp(older, place - below)
        return super().forward(history, candidates) + self.AGE_GAIN * bias


MODEL = Architecture(news=None, user=TimelyUser, reads=("ages",), batched=True)
