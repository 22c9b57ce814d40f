"""How many rounds a simulation has, and which readers meet in each."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from fednews.server.config.presets import DEFAULT_MODELS
from fednews.shared.privacy.plan import Plan
from fednews.shared.protocol.rounds import COUNTERS
from fednews.shared.uploads.plan import TaskPlan

if TYPE_CHECKING:
    from fednews.simulations.config import Config

GROUP_READERS = 3000
MAX_GROUPS = 32
READERS_AT_A_TIME = 100_000


def sized_for(config: Config, readers: int) -> Config:
    """Return the options for a roster of this size: on a large one, more rounds of fewer readers.

    Past a few thousand readers, what limits a run is its number of steps, and not its noise. No
    reader joins more rounds than before.
    """
    groups = min(MAX_GROUPS, readers // max(GROUP_READERS, config.min_cohort))
    can_grow = config.method_class.supports.growing_rounds and config.model in DEFAULT_MODELS
    if not (config.grow and can_grow) or groups <= 1 or config.max_participations:
        return config
    rounds = {"rounds": groups * config.rounds, "max_participations": config.rounds}
    return config.model_copy(update=rounds)


def training_plan(config: Config, readers: int, length: int) -> Plan | TaskPlan:
    """Return the plan of a simulation's rounds, for gradients of this length."""
    groups = groups_by_round(config, readers)
    if config.uses_helper:
        return replace(config.task_plan(readers, length + COUNTERS), groups=groups)
    return replace(config.plan(readers, length), groups=groups)


def groups_by_round(config: Config, readers: int) -> tuple[int, ...]:
    """Return each round's group if the same readers meet again, and otherwise nothing.

    A few groups at a time take all their rounds, so that their similarities can be kept.
    """
    groups, rest = divmod(config.rounds, config.cap)
    if rest or not (groups == 1 or config.grow):
        return ()
    at_a_time = max(1, READERS_AT_A_TIME * groups // readers)
    order: list[int] = []
    for first in range(0, groups, at_a_time):
        order += list(range(first, min(first + at_a_time, groups))) * config.cap
    return tuple(order)
