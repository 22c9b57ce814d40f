"""What a plan promises, and the noise that it needs for that."""

from typing import Any

from fednews.server.config.settings import Settings
from fednews.server.service.settings import UNUSED, ServiceSettings
from fednews.server.service.status import pacing
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import require_small_delta
from fednews.shared.uploads.plan import TaskPlan
from fednews.shared.uploads.upload import upload_bytes
from fednews.simulations.config import Config
from fednews.simulations.schedule import sized_for, training_plan

# About the default model's. The length enters only through the small cost of rounding.
TYPICAL_LENGTH = 223


def budget(
    readers: int, config: Config | None = None, horizon: str | None = None
) -> dict[str, Any]:
    """Return the privacy figures of a run with this many readers, and their pace in time."""
    config = config or Config()
    method = config.method_class
    if not method.supports.device_budgets:
        raise InputError(f"the {method.name} method has no privacy budget that devices keep")
    require_small_delta(config.delta)
    if readers < 1:
        raise InputError(f"readers must be at least 1, not {readers}")
    if horizon is not None:
        config = Config.over(config.model_dump(), None, {"horizon": horizon})
    else:
        config = sized_for(config, readers)
    plan = training_plan(config, readers, TYPICAL_LENGTH)
    facts: dict[str, Any] = {"readers": readers, "rounds": plan.rounds, **plan.describe()}
    facts |= config.describe_trending()
    if isinstance(plan, TaskPlan):
        facts["bytes_per_upload"] = upload_bytes(plan.mechanism)
        if config.trending_share:
            trending = config.trending_task_plan().mechanism
            facts["trending_bytes_per_upload"] = upload_bytes(trending)
    if horizon is not None:
        shared = config.model_dump(
            include=Settings.model_fields.keys() - {"stage_timeout", "dim", "model", *UNUSED}
        )
        del shared["method"], shared["aggregation"]  # the pace depends on neither
        facts |= pacing(ServiceSettings.resolve(**shared, population=readers))
    return facts
