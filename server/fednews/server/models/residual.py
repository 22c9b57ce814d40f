"""Any user encoder as a correction to the floor, which is what the option `residual` makes it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fednews.server.recommending.article_table import News

FLOOR_GAIN = 4.0  # on a candidate's likeness to the history, before any training
# This gives the two gains' gradients similar sizes, so that one clip and one step suit both.
LIKENESS_SCALE = 10.0


class Residual(nn.Module):
    """The floor's score, plus an article's appeal, plus a learnt share of the model's own score.

    The share and the appeal start at zero. So training begins at the floor, and the model's
    own score counts only as far as it proves useful.
    """

    def __init__(self, own: Callable[[int], nn.Module], dim: int) -> None:
        super().__init__()
        self.own = own(dim)
        self.gains = nn.Linear(2, 1, bias=False)
        nn.init.zeros_(self.gains.weight)

    def forward(self, history: News, candidates: News) -> Tensor:
        """Return the scores: [readers, impressions, candidates]."""
        likeness = candidates.likeness(history)
        # Untrained models' scores differ in size a hundredfold. This keeps their order, and
        # stops a large one from taking up the whole clip.
        own = self.own(history, candidates).float().asinh()
        evidence = torch.stack([LIKENESS_SCALE * likeness, own], -1)
        correction: Tensor = self.gains(evidence)[..., 0]
        return FLOOR_GAIN * likeness + correction + candidates.appeal
