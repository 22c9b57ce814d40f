"""The report's files, as bytes by their names."""

import base64
import math
import platform
from dataclasses import asdict, astuple
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from fednews.simulations.benchmark.cells import LIBRARIES
from fednews.simulations.benchmark.grid import Grid
from fednews.simulations.benchmark.sweep import Findings
from fednews.simulations.report import tables
from fednews.simulations.report.answer import answers, explained, membership_bounds
from fednews.simulations.report.estimates import Estimate, estimate
from fednews.simulations.report.figures import Figures


def compose(
    grid: Grid, findings: Findings, origin: dict[str, Any]
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return the files and a summary. `origin` says where the data came from."""
    estimates = estimate(findings)
    floor = findings.floor.facts["static"]
    ceiling = next((each for each in estimates if each.row == next(iter(findings.runs))), None)
    typical = [each for each in estimates if each.row.is_typical(grid.base.epsilon)]
    drawings = Figures(floor["auc"], ceiling, estimates, typical).draw()
    table = tables.main_table(findings, estimates)
    verdicts = answers(estimates, ceiling, grid.tolerance)
    failures = [
        (f"{row.series}, ε {tables.epsilon_text(row)}", error, errors.count(error))
        for row, seeds in findings.runs.items()
        for errors in [[seed.error for seed in seeds if seed.error]]
        for error in dict.fromkeys(errors)
    ]
    checks = [("the audit", each) for each in findings.audits]
    for name, check in [*checks, ("the attack on clicks", findings.exposure)]:
        if check and check.error:
            failures.append((name, check.error, 1))
    methods = [row.config.method_class for row in findings.runs]
    trust = list(dict.fromkeys((method.name, *astuple(method.trust)) for method in methods))
    epsilons = {row.epsilon or math.inf for row in findings.runs} - {math.inf}
    settings = tomli_w.dumps(grid.model_dump())
    audits = [each.facts for each in findings.audits if each.facts]
    replayed = [each for each in estimates if "replay" in each.gains]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        grid=grid,
        settings=settings,
        answers=verdicts,
        floor=floor,
        figures={name: base64.b64encode(each["svg"]).decode() for name, each in drawings.items()},
        table=table,
        replay=tables.replay_table(estimates),
        assumes=list(dict.fromkeys(each.fact("replay", "assumes") for each in replayed)),
        typical=typical,
        methods=_introduced(estimates),
        costs=tables.cost_table(estimates, ceiling, verdicts),
        traffic=tables.traffic_table(typical),
        groups=tables.group_table(findings.floor, estimates, typical),
        spread=tables.spread_table(findings.floor, estimates, typical),
        feeds=tables.feed_table(findings.floor, typical),
        trust=tables.ReportTable(["Method", "Trusts", "Its server sees"], trust),
        bounds={e: membership_bounds(e, grid.base.delta) for e in sorted(epsilons)},
        audits=audits,
        exposure=tables.views_table(findings.exposure),
        conditions=_conditions(estimates),
        failures=failures,
        tuned=_tuned(grid, findings),
        versions={"Python": platform.python_version()}
        | {name: version(name) for name in ("fednews", *LIBRARIES)},
        **origin,
    )
    texts = {
        "grid.toml": settings,
        "results.csv": tables.results_csv(findings, grid.name),
        "history.csv": tables.history_csv(typical),
        "table.md": table.markdown(),
        "table.tex": table.latex(),
        "index.html": page,
    }
    files = {f"figures/{n}.{kind}": d for n, each in drawings.items() for kind, d in each.items()}
    summary = {
        "answers": [asdict(each) for each in verdicts],
        "audit": max(audits, key=lambda each: each["epsilon_lower_bound"], default=None),
        "failed_cells": sum(count for *_, count in failures),
    }
    return files | {name: text.encode() for name, text in texts.items()}, summary


def _conditions(estimates: list[Estimate]) -> list[str]:
    """Return all that any run's ε is conditional on."""
    stated = (each.fact("privacy").get("conditional_on") for each in estimates)
    return list(dict.fromkeys(part for text in stated if text for part in text.split("; ")))


def _introduced(estimates: list[Estimate]) -> dict[str, str]:
    """Return what each series' method is, unless an earlier series has said the same."""
    first: dict[str, str] = {}
    for each in estimates:
        first.setdefault(explained(each), each.row.series)
    return {series: text for text, series in first.items()}


def _tuned(grid: Grid, findings: Findings) -> tables.ReportTable | None:
    if not grid.tune:
        return None
    rows = [
        [row.series, tables.epsilon_text(row), *(str(getattr(row.config, n)) for n in grid.tune)]
        for row in findings.runs
    ]
    return tables.ReportTable(["Run", "ε", *grid.tune], rows)
