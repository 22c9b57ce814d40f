"""What a plan promises, and the noise that it needs for that."""

import math
from typing import Any

from fednews.server.service.settings import ServiceSettings
from fednews.server.service.status import pacing
from fednews.server.settings import Settings
from fednews.shared.errors import InputError
from fednews.shared.plan import Plan
from fednews.simulations.config import Config

# About the default model's. The length enters only through the small cost of rounding.
TYPICAL_LENGTH = 223
NO_PRIVACY = dict.fromkeys(["epsilon", "delta", "noise_multiplier", "max_participations"])


def budget(
    readers: int, config: Config | None = None, horizon: str | None = None
) -> dict[str, Any]:
    """Return the privacy figures of a run with this many readers, and their pace in time."""
    config = config or Config()
    if config.method == "central":
        raise InputError("the central method has no privacy budget")
    if readers < 1:
        raise InputError(f"readers must be at least 1, not {readers}")
    plan = config.plan(readers, TYPICAL_LENGTH)
    facts = {"readers": readers, "rounds": plan.rounds, **describe_privacy(plan)}
    if horizon is not None:
        shared = config.model_dump(include=Settings.model_fields.keys() - {"stage_timeout", "dim"})
        facts |= pacing(ServiceSettings.resolve(**shared, population=readers, horizon=horizon))
    return facts


def describe_privacy(plan: Plan) -> dict[str, Any]:
    """An ε of None means that there is no guarantee."""
    mechanism = plan.mechanisms[min(plan.mechanisms)]
    private = math.isfinite(plan.epsilon)
    variance = mechanism.share_variance * plan.readers_per_round
    return {
        "epsilon": plan.epsilon if private else None,
        "delta": plan.budget.delta if private else None,
        "noise_multiplier": plan.noise_multiplier,
        "max_participations": plan.max_participations,
        "cohorts_per_round": plan.cohorts_per_round,
        "cohort": mechanism.cohort,
        "min_survivors": mechanism.min_survivors,
        "colluders": mechanism.colluders,
        "neighbours": mechanism.neighbours,
        "threshold": mechanism.threshold,
        # The standard deviation on each value of a round's mean, in clips, surplus included.
        "noise_on_mean": math.sqrt(variance) / mechanism.sensitivity / plan.readers_per_round,
    }
