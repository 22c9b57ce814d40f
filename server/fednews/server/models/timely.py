"""The default model's user side: `attentive`, and a preference for new articles."""

import math

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.attentive import AttentiveUser
from fednews.server.recommending.article_table import News

# A bias is learnt for the ages 0, 1, 3, 7, 15 and 31 hours, and interpolated between them. All
# older articles count as the last: drawn negatives are never older than two days, and a model must
# not learn from that.
KNOTS = 6


class TimelyUser(AttentiveUser):
    """The attentive user model, plus a fixed prior and a learnt bias that depend on age.

    The prior is nearly flat for a day, so that tastes choose among today's articles. Past
    PRIOR_HOURS it falls by about the same amount each time that the age doubles. The bias starts at
    zero, like the other weights. A candidate with a negative age, which is unknown, gets neither.
    """

    AGE_GAIN = 2.0
    PRIOR_GAIN = 0.3
    PRIOR_HOURS = 72.0

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.by_age = nn.Linear(1, KNOTS, bias=False)
        nn.init.zeros_(self.by_age.weight)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        scores = super().forward(history, candidates)
        if candidates.ages is None:
            return scores
        hours = candidates.ages.clamp(min=0)
        is_known = (candidates.ages >= 0).float()
        return scores + is_known * (self._prior(hours) + self._learnt_bias(hours))

    def _prior(self, hours: Tensor) -> Tensor:
        """Return the fixed part of the score, which is 0 for a new article and then negative."""
        staleness = hours / self.PRIOR_HOURS
        return -self.PRIOR_GAIN * (1 + staleness * staleness).log()

    def _learnt_bias(self, hours: Tensor) -> Tensor:
        """Return the bias for each age, from the two knots on either side of it."""
        place = ((1 + hours).log() / math.log(2)).clamp(max=KNOTS - 1)
        below = place.clamp(max=KNOTS - 2).long()
        biases = self.by_age(torch.ones_like(place[..., :1])).float()  # [..., KNOTS]
        younger = biases.gather(-1, below)
        older = biases.gather(-1, below + 1)
        bias: Tensor = younger + (place - below) * (older - younger)
        return self.AGE_GAIN * bias


MODEL = Architecture(news=None, user=TimelyUser, reads=("ages",), batched=True)
