"""The report's tables, and writing them so that users' text stays text."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

from fednews.simulations.benchmark.grid import Row
from fednews.simulations.benchmark.study import Result
from fednews.simulations.benchmark.sweep import Findings
from fednews.simulations.cli.display import METRICS, size_text
from fednews.simulations.report.answer import Answer
from fednews.simulations.report.estimates import (
    Estimate,
    Interval,
    curves,
    shortfall,
    without_noise,
)
from fednews.simulations.scoring.fairness import Z_95
from fednews.simulations.training.history import COLUMNS

FEED = ("diversity", "novelty", "coverage")
SPREAD = ("article_gini", "category_gini")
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
    """Return each run's accuracy, its gain over the floor, and what its noise costs."""
    floor = findings.floor.facts["static"]
    by_row = {each.row: each for each in estimates}
    references = without_noise(estimates)
    others = [name for name in METRICS if name not in ("auc", "map")]
    header = ["Run", "ε", "ε of training", "AUC", "Gain (95% interval)", "Cost of noise", "Readers"]
    header += [METRICS[name] for name in others]
    rows = [
        [
            "floor",
            "0",
            "0",
            percent(floor["auc"]),
            "",
            "",
            "0",
            *(percent(floor[n]) for n in others),
        ]
    ]
    for row in findings.runs:
        each = by_row.get(row)
        if not each:
            rows.append([row.series, epsilon_text(row), "", "failed", *[""] * (3 + len(others))])
            continue
        reference = references.get(row.series, each) if row.readers is None else each
        rows.append(
            [
                row.series if row.readers is None else f"{row.series}, fewer readers",
                epsilon_text(row, each),
                _training_epsilon_text(each),
                percent(each.mean("static", "auc")),
                interval_text(each.gain()),
                "" if reference is each else interval_text(Interval.of(shortfall(each, reference))),
                f"{each.fact('readers'):,}",
                *(percent(each.mean("static", name)) for name in others),
            ]
        )
    return ReportTable(header, rows)


def cost_table(
    estimates: list[Estimate], ceiling: Estimate | None, answers: list[Answer]
) -> ReportTable:
    """Return, for each series at the ε of its answer, the method's cost beside the noise's."""
    references = without_noise(estimates)
    series = curves(estimates)
    rows = []
    for answer in answers:
        if answer.series and answer.cost:
            chosen = next(e for e in series[answer.series] if e.row.epsilon == answer.epsilon)
            of_method = ""
            if ceiling:
                of_method = interval_text(
                    Interval.of(shortfall(references[answer.series], ceiling))
                )
            start = [answer.series, epsilon_text(chosen.row), _training_epsilon_text(chosen)]
            rows.append(
                [*start, of_method, interval_text(answer.cost), interval_text(chosen.gain())]
            )
    header = [
        "Run",
        "ε",
        "ε of training",
        "Cost of the method",
        "Cost of noise",
        "Gain that is left",
    ]
    return ReportTable(header, rows)


def traffic_table(typical: list[Estimate]) -> ReportTable:
    """Return what each series costs in bytes and in time."""
    sizes = ("bytes_per_client_round", "bytes_per_reader", "catalogue_bytes")
    rows = []
    for each in typical:
        has_rounds = each.row.config.method_class.supports.clients
        means = [each.mean("cost", name) for name in sizes]
        rows.append(
            [
                each.row.series,
                f"{each.fact('rounds')}{'' if has_rounds else ' epochs'}",
                *(size_text(size) if size else "" for size in means),
                f"{each.mean('cost', 'train_seconds'):.1f}",
            ]
        )
    header = [
        "Run",
        "Rounds",
        "One round",
        "A reader, in all",
        "Catalogue, once",
        "Seconds to train",
    ]
    return ReportTable(header, rows)


def group_table(floor: Result, estimates: list[Estimate], typical: list[Estimate]) -> ReportTable:
    """Return each group of readers' AUC, and what the noise costs that group."""
    references = without_noise(estimates)
    rows = []
    for each in typical:
        reference = references.get(each.row.series, each)
        for group, gain in each.by_group.items():
            cost = Interval.of(reference.by_group[group] - gain)
            rows.append(
                [
                    each.row.series,
                    f"{group} ({floor.facts['by_readers'][group]['impressions']:,})",
                    percent(each.mean("by_readers", group, "auc")),
                    interval_text(Interval.of(gain)),
                    "" if reference is each else interval_text(cost),
                ]
            )
    return ReportTable(["Run", "Readers (impressions)", "AUC", "Gain", "Cost of noise"], rows)


def spread_table(floor: Result, estimates: list[Estimate], typical: list[Estimate]) -> ReportTable:
    """Return how unevenly each run's feeds spread exposure, with its noise and without."""
    references = without_noise(estimates)
    runs = [("floor", "0", [floor])]
    for each in typical:
        reference = references.get(each.row.series, each)
        for run in [each] if reference is each else [each, reference]:
            runs.append((run.row.series, epsilon_text(run.row, run), run.seeds))

    def with_margin(seeds: list[Result], name: str) -> str:
        values = [seed.facts["static"][name] for seed in seeds]
        over_readers = fmean(seed.facts["margins"][name] for seed in seeds)
        over_seeds = Z_95 * pstdev(values) / math.sqrt(len(seeds))
        return f"{fmean(values):.3f} ± {math.hypot(over_readers, over_seeds):.3f}"

    rows = [
        [name, epsilon, *(with_margin(s, each) for each in SPREAD)] for name, epsilon, s in runs
    ]
    return ReportTable(["Run", "ε", "Gini over articles", "Gini over categories"], rows)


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


def views_table(attack: Result | None) -> ReportTable | None:
    """Return what the attack on clicks could tell from each thing that a server sees."""
    if not (attack and attack.facts):
        return None
    rows = [
        [view["method"], view["server_sees"], f"{view['told_apart']:.1%}", f"{view['named']:.1%}"]
        for view in attack.facts["views"]
    ]
    return ReportTable(["Method", "The server sees", "Told apart", "Named"], rows)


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
    columns += ["epsilon_of_training", "bytes_per_reader", *SPREAD, "error"]
    return _as_csv(columns, [each | {"report": name} for each in lines])


def history_csv(typical: list[Estimate]) -> str:
    """One line for each point of the learning curves."""
    lines = [{"run": each.row.series, **row} for each in typical for row in each.fact("history")]
    return _as_csv(["run", *COLUMNS], lines)


def _as_csv(columns: list[str], lines: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore")
    writer.writeheader()
    for each in lines:
        writer.writerow({key: _inert(value) for key, value in each.items()})
    return text.getvalue()


def percent(fraction: float) -> str:
    """Return a fraction times 100, to two decimals."""
    return f"{100 * fraction:.2f}"


def interval_text(gain: Interval) -> str:
    """Return a gain in points, with its interval in brackets."""
    return "{:z.2f} ({:z.2f} to {:z.2f})".format(*(100 * each for each in gain)).replace("-", "−")


def epsilon_text(row: Row, estimate: Estimate | None = None) -> str:
    """Return the ε that a run asked for, or else the one that its method stated."""
    if row.epsilon is not None:
        return "no noise" if row.epsilon == float("inf") else f"{row.epsilon:g}"
    stated = estimate.fact("privacy", "epsilon") if estimate else None
    if stated is None:
        return "none"
    return f"{stated:,.0f}" if stated >= 100 else f"{stated:.3g}"


def _training_epsilon_text(estimate: Estimate) -> str:
    """Return the ε of training alone, which is less than a run's if it keeps some for trending."""
    privacy = estimate.fact("privacy")
    if privacy["epsilon"] is None:
        return ""
    of_training = privacy.get("epsilon_of_training")
    return f"{of_training:.2f}" if of_training else epsilon_text(estimate.row, estimate)


def _figures(result: Result, protocol: str) -> dict[str, Any]:
    facts = result.facts
    privacy = facts.get("privacy", {})
    spent = {"epsilon_spent": privacy.get("epsilon"), "delta": privacy.get("delta")}
    spent["epsilon_of_training"] = privacy.get("epsilon_of_training", privacy.get("epsilon"))
    sizes = {"protocol": protocol, "readers": facts.get("readers"), **facts.get("cost", {})}
    return {**facts[protocol], **spent, **sizes}


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, also after a `;` that it splits at."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", " ".join(value.split()))
