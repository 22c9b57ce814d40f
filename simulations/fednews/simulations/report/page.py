"""The report's files, as bytes by their names."""

import base64
import math
import platform
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from fednews.simulations.benchmark.cells import LIBRARIES
from fednews.simulations.benchmark.grid import Grid
from fednews.simulations.benchmark.sweep import Findings
from fednews.simulations.report import tables
from fednews.simulations.report.answer import answers
from fednews.simulations.report.estimates import Estimate, estimate
from fednews.simulations.report.figures import Figures


def compose(
    grid: Grid, findings: Findings, origin: dict[str, Any]
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return the files and a summary. `origin` says where the data came from."""
    estimates = estimate(findings)
    floor = findings.floor.facts["static"]
    ceiling = next((each for each in estimates if each.row == next(iter(findings.runs))), None)
    typical = _typical(estimates, grid.base.epsilon)
    drawings = Figures(floor["auc"], ceiling, estimates, typical).draw()
    table = tables.main_table(findings, estimates)
    verdicts = answers(estimates, ceiling)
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
        feeds=tables.feed_table(findings.floor, typical),
        trust={method.name: astuple(method.trust) for method in methods},
        bounds={e: membership_bounds(e, grid.base.delta) for e in sorted(epsilons)},
        audits=audits,
        exposure=findings.exposure.facts if findings.exposure else None,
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
        "table.md": table.markdown(),
        "table.tex": table.latex(),
        "index.html": page,
    }
    files = {f"figures/{n}.{kind}": d for n, each in drawings.items() for kind, d in each.items()}
    summary = {
        "answers": [vars(each) for each in verdicts],
        "audit": max(audits, key=lambda each: each["epsilon_lower_bound"], default=None),
        "failed_cells": sum(count for *_, count in failures),
    }
    return files | {name: text.encode() for name, text in texts.items()}, summary


def membership_bounds(epsilon: float, delta: float) -> tuple[float, float]:
    """Return any test's most true positives at 1% false ones, and its best accuracy on a toss."""
    shrink = math.exp(-min(epsilon, 500))
    false = 0.01
    true = min(false / shrink + delta, 1 - shrink * (1 - false - delta))
    return true, (1 + delta * shrink) / (1 + shrink)


def _conditions(estimates: list[Estimate]) -> list[str]:
    """Return all that any run's ε is conditional on."""
    stated = (each.fact("privacy").get("conditional_on") for each in estimates)
    return list(dict.fromkeys(part for text in stated if text for part in text.split("; ")))


def _typical(estimates: list[Estimate], epsilon: float) -> list[Estimate]:
    """Return each series on all readers, at the report's own ε, or if it takes none."""
    whole = [each for each in estimates if each.row.readers is None]
    return [each for each in whole if each.row.epsilon in (None, epsilon)]


def _tuned(grid: Grid, findings: Findings) -> tables.ReportTable | None:
    if not grid.tune:
        return None
    rows = [
        [row.series, tables.epsilon_text(row), *(str(getattr(row.config, n)) for n in grid.tune)]
        for row in findings.runs
    ]
    return tables.ReportTable(["Run", "ε", *grid.tune], rows)
