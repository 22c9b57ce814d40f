"""What a plan promises, and the noise that it needs for that."""

from typing import Any

from fednews.server.config.durations import duration
from fednews.server.config.settings import Settings
from fednews.server.service.settings import UNUSED, ServiceSettings
from fednews.server.service.status import pacing
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import require_small_delta
from fednews.shared.uploads.plan import TaskPlan
from fednews.shared.uploads.upload import upload_bytes
from fednews.simulations.config import Config
from fednews.simulations.forecast import Audience, forecast
from fednews.simulations.schedule import sized_for, training_plan

# About the default model's. The length enters only through the small cost of rounding.
TYPICAL_LENGTH = 223
# What a forecast assumes, unless it is told.
USUAL_VISITS = 8.0
USUAL_VISIT_LENGTH = "2m"
# These hold only if every reader is there for every round.
_OF_FULL_COHORTS = ("min_survivors", "colluders", "neighbours", "threshold")


def budget(
    readers: int,
    config: Config | None = None,
    horizon: str | None = None,
    visits: float | None = None,
    visit_length: str | None = None,
) -> dict[str, Any]:
    """Return the privacy figures of a run with this many readers.

    With none of the last three arguments it is a simulation, in which every reader is always there.
    With any, it is a server whose `readers` each make `visits` a month, and it has a `forecast`.
    """
    config = config or Config()
    method = config.method_class
    if not method.supports.device_budgets:
        raise InputError(f"the {method.name} method has no privacy budget that devices keep")
    require_small_delta(config.delta)
    if readers < 1:
        raise InputError(f"readers must be at least 1, not {readers}")
    if horizon is None and visits is None and visit_length is None:
        return _of_plan(sized_for(config, readers), readers)
    if horizon is not None:
        config = Config.over(config.model_dump(), None, {"horizon": horizon})
    visits = USUAL_VISITS if visits is None else visits
    seconds = duration(visit_length or USUAL_VISIT_LENGTH)
    return _of_server(config, Audience(readers, visits, seconds))


def _of_plan(config: Config, readers: int) -> dict[str, Any]:
    plan = training_plan(config, readers, TYPICAL_LENGTH)
    facts: dict[str, Any] = {"readers": readers, "rounds": plan.rounds, **plan.describe()}
    facts |= config.describe_trending()
    if isinstance(plan, TaskPlan):
        facts["bytes_per_upload"] = upload_bytes(plan.mechanism)
        if config.trending_share:
            trending = config.trending_task_plan().mechanism
            facts["trending_bytes_per_upload"] = upload_bytes(trending)
    return facts


def _of_server(config: Config, audience: Audience) -> dict[str, Any]:
    # The pace and the forecast depend on none of these.
    apart = {"stage_timeout", "dim", "model", "method", "aggregation", *UNUSED}
    shared = config.model_dump(include=Settings.model_fields.keys() - apart)
    method = "local" if config.has_local_noise else "private"
    settings = ServiceSettings.resolve(**shared, method=method, population=audience.readers)
    expected = forecast(audience, settings, TYPICAL_LENGTH)

    facts = _of_plan(config, audience.readers) | pacing(settings)
    facts = {name: value for name, value in facts.items() if name not in _OF_FULL_COHORTS}
    training = expected[config.aggregation]["training"]
    facts["noise_on_mean"] = training["noise_on_mean"]
    if (cohorts := training["cohorts"]) is None:
        facts["uploads_per_round"] = round(training["devices"])
    else:
        facts["cohorts_per_round"] = round(cohorts)
        facts["cohort"] = round(training["devices"] / cohorts) if cohorts else 0
    return facts | {
        "visits_a_month": audience.visits,
        "visit_seconds": audience.visit_seconds,
        "forecast": expected,
    }
