"""The status, and the gateway's counts, for Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fednews.server.service.gateway.lobby import Lobby
from fednews.server.service.gateway.service import Gateway
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.server.service.troubles import Troubles

_GAUGES = {
    "version": "The published version of the model",
    "articles": "Live articles",
    "rounds_closed": "Rounds that have closed",
    "devices_enrolled": "Devices that have used a token",
    "devices_exhausted": "Devices with no turn left in this horizon",
    "turns_left": "Turns that enrolled devices have left in this horizon",
    "devices_waiting": "Devices that are waiting for a cohort, of training or of trending",
    "uploads_waiting": "Uploads that are stored, and not yet verified with the helper",
    "jobs_held_up": "Jobs behind the feed that are failing; the log has the causes",
    "budgets_run_out_seconds": "The forecast time by which most devices have no turn left",
    "model_auc": "The model's AUC in the last round, with noise",
    "floor_auc": "The floor's AUC in the last round, with noise",
    "gain_margin": "The 95% margin of the noise on their difference",
}


@dataclass(eq=False)
class PrometheusMetrics(Collector):
    """A Prometheus collector that reads the server's present state at each scrape."""

    state: State
    gateway: Gateway
    lobbies: list[Lobby]
    troubles: Troubles

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges that have a value, the cohorts by outcome, and the calls by code."""
        facts = self._facts()
        for name, meaning in _GAUGES.items():
            if facts.get(name) is not None:
                yield GaugeMetricFamily(f"fednews_{name}", meaning, facts[name])
        for name in ("cohorts", "trending_cohorts"):
            cohorts = GaugeMetricFamily(f"fednews_{name}", "Cohorts by outcome", labels=["outcome"])
            for outcome, count in facts[name].items():
                cohorts.add_metric([outcome], count)
            yield cohorts
        calls = CounterMetricFamily("fednews_calls", "Calls that ended", labels=["method", "code"])
        for labels, count in self.gateway.counts.copy().items():
            calls.add_metric(labels, count)
        yield calls

    def _facts(self) -> dict[str, Any]:
        """Return the stored status, with what only the running server knows."""
        facts: dict[str, Any] = dict(status(self.state))
        facts["devices_waiting"] = sum(len(lobby.waiting) for lobby in self.lobbies)
        facts["jobs_held_up"] = len(self.troubles.causes)
        if facts["rounds"]:
            facts |= facts["rounds"][-1]["quality"] or {}
        if date := facts["budgets_run_out"]:
            facts["budgets_run_out_seconds"] = datetime.fromisoformat(date).timestamp()
        return facts
