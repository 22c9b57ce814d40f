"""Counters that are summed and noised with the gradient, to show whether the model works."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fednews.server.recommending.article_table import ABSENT
from fednews.server.recommending.device_model import Batch
from fednews.shared.protocol.rounds import COUNTERS, counter_unit

# A reader's gain in AUC is cut to this, which quarters the noise on the mean gain.
MAX_GAIN = 0.25
_DEVIATIONS_FOR_95_PERCENT = 1.96


def counters(scores: Tensor, floor: Tensor, batch: Batch) -> Tensor:
    """Return one reader's counters: whether they have data, the floor's AUC, the model's gain.

    Each is from -1 to 1. `scores` are the model's and `floor` the floor's, for the same batch.
    """
    has_data = _pairs(batch).sum().clamp(max=1)
    base = centred_auc(floor, batch)
    gain = ((centred_auc(scores, batch) - base) / (2 * MAX_GAIN)).clamp(-1, 1)
    return torch.stack([has_data, base, gain])


def centred_auc(scores: Tensor, batch: Batch) -> Tensor:
    """Return 2 × AUC - 1, as a mean over the impressions that have both a click and a choice."""
    pairs = _pairs(batch)
    counts = pairs.sum((-1, -2))
    wins = (scores[..., None] - scores[..., None, :]).sign()
    each = (wins * pairs).sum((-1, -2)) / counts.clamp(min=1)
    return each.sum() / (counts > 0).float().sum().clamp(min=1)


def _pairs(batch: Batch) -> Tensor:
    """Return 1 for each clicked candidate beside each skipped one: [..., clicked, skipped]."""
    skipped = (batch.candidates != ABSENT) & ~batch.clicked
    return (batch.clicked[..., None] & skipped[..., None, :]).float()


@dataclass(frozen=True)
class Quality:
    """What a round's counters say, as means over the devices that had something to train on.

    The margins are 95% intervals for the noise alone.
    """

    with_data: float  # the share of devices
    floor_auc: float
    model_auc: float
    auc_margin: float
    gain_margin: float

    @classmethod
    def read(cls, mean: NDArray[np.float64], noise: float, clip: float) -> "Quality | None":
        """Return what a round's mean vector says, or None if it is lost in the noise."""
        unit = counter_unit(clip)
        active, base, gain = (mean[-COUNTERS:] / unit).tolist()
        margin = _DEVIATIONS_FOR_95_PERCENT * noise / unit
        if active <= 2 * margin:
            return None
        # From means over all devices to means over those with data.
        base /= active
        gain /= active
        margin /= active
        floor = (1 + base) / 2
        return cls(
            with_data=min(active, 1.0),
            floor_auc=floor,
            model_auc=floor + MAX_GAIN * gain,
            auc_margin=margin * math.hypot(1, base) / 2,
            gain_margin=margin * math.hypot(1, gain) * MAX_GAIN,
        )
