"""Which simulated devices drop out, and which are slow."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fednews.simulations.conditions.readers import activity
from fednews.simulations.log import Log

if TYPE_CHECKING:
    from fednews.simulations.config import Config


def dropout_rates(config: Config, log: Log) -> NDArray[np.float64]:
    """Return each reader's chance to drop out of a round. Their mean is `dropout_rate`.

    By activity, it falls in a straight line from the lightest reader to the heaviest, as steeply
    as chances can.
    """
    rate = config.dropout_rate
    if config.dropout_by == "chance":
        return np.full(log.readers, rate)
    from scipy.stats import rankdata

    heaviness = (rankdata(activity(log)) - 0.5) / log.readers  # from 0 to 1
    return np.asarray(rate + min(rate, 1 - rate) * (1 - 2 * heaviness))


def is_straggler(config: Config, readers: int) -> NDArray[np.bool_]:
    """Return which of a roster's devices are slow. They are the same ones in every round."""
    places = np.random.default_rng([config.seed or 0, *b"stragglers"]).permutation(readers)
    return places < round(config.stragglers * readers)
