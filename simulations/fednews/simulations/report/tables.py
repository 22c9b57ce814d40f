"""The report's tables, and writing them so that users' text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fednews.simulations.benchmark.grid import Row
from fednews.simulations.benchmark.study import Result
from fednews.simulations.benchmark.sweep import Findings
from fednews.simulations.cli.display import METRICS
from fednews.simulations.report.estimates import Estimate, Interval

FEED = ("diversity", "novelty", "coverage")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # else they may extend a \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "ε": r"$\varepsilon$",
    "−": "$-$",
}


@dataclass(frozen=True)
class ReportTable:
    """A table of texts, which the report writes as HTML, Markdown and LaTeX."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        """Return it as Markdown, with every text escaped."""
        header, *rows = self._lines(" | ", lambda t: re.sub(r"[\\`*_<>\[\]|&$~!]", r"\\\g<0>", t))
        rule = " | ".join(["---", *["---:"] * (len(self.header) - 1)])
        return "".join(f"| {line} |\n" for line in (header, rule, *rows))

    def latex(self) -> str:
        """Return it as a LaTeX tabular, with every text escaped."""
        lines = self._lines(" & ", lambda text: text.translate(str.maketrans(_LATEX)))
        header, *rows = (f"{line} \\\\\n" for line in lines)
        return (
            f"\\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}\n\\hline\n"
            f"{header}\\hline\n{''.join(rows)}\\hline\n\\end{{tabular}}\n"
        )

    def _lines(self, between: str, escape: Callable[[str], str]) -> list[str]:
        rows = [self.header, *self.rows]
        return [between.join(escape(" ".join(text.split())) for text in row) for row in rows]


def main_table(findings: Findings, estimates: list[Estimate]) -> ReportTable:
    """Return each run's accuracy, and its gain over the floor."""
    floor = findings.floor.facts["static"]
    by_row = {each.row: each for each in estimates}
    others = [name for name in METRICS if name not in ("auc", "map")]
    header = ["Run", "ε", "AUC", "Gain (95% interval)", "Readers", *(METRICS[n] for n in others)]
    rows = [["floor", "0", percent(floor["auc"]), "", "0", *(percent(floor[n]) for n in others)]]
    for row in findings.runs:
        each = by_row.get(row)
        if not each:
            rows.append([row.series, epsilon_text(row), "failed", *[""] * (2 + len(others))])
            continue
        means = {name: percent(each.mean("static", name)) for name in METRICS}
        name = row.series if row.readers is None else f"{row.series}, fewer readers"
        start = [name, epsilon_text(row, each), means["auc"], interval_text(each.gain())]
        rows.append([*start, f"{each.fact('readers'):,}", *(means[name] for name in others)])
    return ReportTable(header, rows)


def replay_table(estimates: list[Estimate]) -> ReportTable:
    """Return what trending adds to each run that has it."""
    header = ["Run", "ε", "Replay AUC", "Gain over its own static", "hit@10", "Contributions"]
    rows = [
        [
            *(each.row.series, epsilon_text(each.row, each), percent(each.mean("replay", "auc"))),
            interval_text(Interval.of(each.gains["replay"] - each.gains["static"])),
            percent(each.mean("replay", "hit10")),
            f"{each.mean('replay', 'contributions'):,.0f}",
        ]
        for each in estimates
        if "replay" in each.gains
    ]
    return ReportTable(header, rows)


def feed_table(floor: Result, estimates: list[Estimate]) -> ReportTable:
    """AUC by the length of the reader's history, and what the first ten are like."""
    bands = floor.facts["by_history"]
    header = ["Run", *(f"{band} clicks ({bands[band]['impressions']:,})" for band in bands)]
    named = {"floor": Estimate(estimates[0].row, [floor], {})} if estimates else {}
    rows = [
        [
            name,
            *(percent(each.mean("by_history", band, "auc")) for band in bands),
            *(f"{each.mean('static', measure):.2f}" for measure in FEED),
        ]
        for name, each in [*named.items(), *((each.row.series, each) for each in estimates)]
    ]
    return ReportTable([*header, *(name.capitalize() for name in FEED)], rows)


def results_csv(findings: Findings, name: str) -> str:
    """One line for each seed and protocol. Times are left out, so that the file repeats."""
    lines = [{"run": "floor", "epsilon": 0, "status": "done", **_figures(findings.floor, "static")}]
    for row, seeds in findings.runs.items():
        config = row.config
        for seed, result in enumerate(seeds):
            line: dict[str, Any] = {"run": row.series, "epsilon": row.epsilon, "seed": seed}
            line |= {"method": config.method_class.name, "model": config.model}
            if config.method_class.supports.device_budgets:
                line["aggregation"] = config.aggregation
            if result.error:
                lines.append(line | {"status": "failed", "error": result.error})
            for protocol in sorted(result.by_reader.keys() - {"impressions"}, reverse=True):
                lines.append(line | {"status": "done", **_figures(result, protocol)})
    columns = ["report", "run", "method", "model", "epsilon", "seed", "protocol", "status"]
    columns += ["readers", "epsilon_spent", "delta", *METRICS, *FEED, "bytes_per_client_round"]
    columns += ["aggregation", "horizon", "availability", "hit10"]
    text = io.StringIO()
    writer = csv.DictWriter(text, [*columns, "error"], extrasaction="ignore")
    writer.writeheader()
    for each in lines:
        writer.writerow({key: _inert(value) for key, value in (each | {"report": name}).items()})
    return text.getvalue()


def percent(fraction: float) -> str:
    """Return a fraction times 100, to two decimals."""
    return f"{100 * fraction:.2f}"


def interval_text(gain: Interval) -> str:
    """Return a gain in points, with its interval in brackets."""
    return "{:+.2f} ({:+.2f} to {:+.2f})".format(*(100 * each for each in gain)).replace("-", "−")


def epsilon_text(row: Row, estimate: Estimate | None = None) -> str:
    """Return the ε that a run asked for, or else the one that its method stated."""
    if row.epsilon is not None:
        return "no noise" if row.epsilon == float("inf") else f"{row.epsilon:g}"
    stated = estimate.fact("privacy", "epsilon") if estimate else None
    if stated is None:
        return "none"
    return f"{stated:,.0f}" if stated >= 100 else f"{stated:.3g}"


def _figures(result: Result, protocol: str) -> dict[str, Any]:
    facts = result.facts
    privacy = facts.get("privacy", {})
    spent = {"epsilon_spent": privacy.get("epsilon"), "delta": privacy.get("delta")}
    sizes = {"protocol": protocol, "readers": facts.get("readers"), **facts.get("cost", {})}
    return {**facts[protocol], **spent, **sizes}


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, also after a `;` that it splits at."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", " ".join(value.split()))
