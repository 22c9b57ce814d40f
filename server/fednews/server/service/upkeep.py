"""The jobs that keep a running server's catalogue up to date."""

from collections.abc import Callable

from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State

STEP_SECONDS = 1.0


def jobs(state: State, settings: ServiceSettings) -> dict[str, Callable[[], object]]:
    """Return each job's step, by the job's name. A step returns at once unless it is due."""
    return {}
