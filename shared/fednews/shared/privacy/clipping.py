"""Bounding what one reader can add to a sum.

Whatever a reader's data is, a vector times its factor has an L2 norm of at most `clip`. So
replacing the reader's data by no data moves the sum by at most `clip`.
"""

import math
from typing import Any, TypeVar

# A numpy array on a device, a torch tensor in a simulation. Both run this one copy.
Norms = TypeVar("Norms", bound=Any)


def clip_factors(norms: Norms, clip: float) -> Norms:
    """Return what each vector is multiplied by: at most 1, and 0 if its norm is not finite."""
    factors: Norms = 1 / (norms / clip).clip(min=1)
    factors[~(norms < math.inf)] = 0
    return factors
