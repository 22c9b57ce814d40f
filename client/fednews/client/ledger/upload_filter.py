"""The privacy filter for uploads, which charges for what they really carry.

Guarantee: whatever tasks a leader offers, all that a reader uploads stays within the budget. This
is the individual Rényi filter of Feldman and Zrnic (2021), under "this reader's data or none".

Uploads to one task are added up before one noise, so a task costs what one vector would that is as
long as all of them together. Each upload pays the increase. One that cannot be paid for becomes
zeros, which are free. What is spent depends on clicks, so nothing but the vector may depend on it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.accounting import Budget
from fednews.shared.uploads.mechanism import Integers, UploadMechanism, squared_norms

Floats = NDArray[np.float64]


class UploadCharges(NamedTuple):
    """What each reader may send, and what it costs. Every field has a row for each reader."""

    integers: Integers  # as they were given, or else zeros
    renyi: Floats  # the charge
    in_task: Floats  # the sum of the norms of the reader's uploads to the task, with this one
    turns: Floats  # the charge, in uploads of the full norm


def charge_uploads(
    budget: Budget, mechanism: UploadMechanism, integers: Integers, spent: Floats, in_task: Floats
) -> UploadCharges:
    """Decide on one upload of each reader. The caller stores the charge before anything is sent.

    `spent` is all that counts against a reader's budget so far, at its order.
    """
    squares = squared_norms(integers)
    wanted = in_task + np.sqrt(squares)
    increase = mechanism.renyi(budget.order, wanted) - mechanism.renyi(budget.order, in_task)
    is_allowed = (squares <= mechanism.squared_bound) & (spent + increase <= budget.renyi_limit)
    after = np.where(is_allowed, wanted, in_task)
    return UploadCharges(
        integers=integers * is_allowed[:, None],
        renyi=increase * is_allowed,
        in_task=after,
        turns=(after**2 - in_task**2) / mechanism.squared_bound,
    )
