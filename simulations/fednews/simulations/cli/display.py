"""What people see in a terminal: progress and closing tables."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.table import Column, Table

from fednews.server.config.presets import DEFAULT_MODELS
from fednews.shared.progress import Step
from fednews.simulations.data.account import DRAWN_NEGATIVES

METRICS = {
    "auc": "AUC",
    "mrr": "MRR",
    "ndcg5": "nDCG@5",
    "ndcg10": "nDCG@10",
    "map": "MAP",
    "f1": "F1@5",
}
OUTSIDE_THE_GUARANTEE = "These scores are exact, and so are outside the privacy guarantee."
_SAID_IN_WORDS = ("rounds", "epsilon", "delta", "horizons_begun", "advice")
_OF_TURNS = ("devices_invited", "devices_exhausted", "turns_left")
_OF_UPLOADS = ("helper", "helper_key", "uploads_waiting", "uploads_rejected")


def plain_console(stderr: bool = False) -> Console:
    """Return a console that prints paths and headlines as they are, never as markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


@dataclass(frozen=True)
class ConsoleProgress:
    """A bar in a terminal, and a line every few seconds in a log."""

    console: Console

    def __call__(self, steps: Sequence[Step], description: str) -> Iterable[Step]:
        if self.console.is_terminal:
            return track(steps, description, console=self.console)
        return self._lines(steps, description)

    def _lines(self, steps: Sequence[Step], description: str) -> Iterator[Step]:
        due = start = time.monotonic()
        for done, step in enumerate(steps):
            if (now := time.monotonic()) >= due:
                seconds_left = round((now - start) * (len(steps) / done - 1)) if done else 0
                estimate = f", about {timedelta(seconds=seconds_left)} left" if seconds_left else ""
                self.console.print(f"{description}: {done} of {len(steps)}{estimate}")
                due = now + 5
            yield step
        self.console.print(f"{description}: done")


def metrics_table(rows: Mapping[str, Mapping[str, float]]) -> Table:
    """Return a table with a row of accuracy metrics for each name."""
    table = Table("× 100", *METRICS.values(), box=None)
    for name, metrics in rows.items():
        auc, *others = (f"{100 * metrics[key]:.2f}" for key in METRICS)
        if "auc_margin" in metrics:
            auc += f" ±{100 * metrics['auc_margin']:.1f}"
        table.add_row(name, auc, *others)
    return table


def facts_table(facts: Mapping[str, object]) -> Table:
    """Return a table with a name and its value in each row."""
    table = Table(Column(), Column(overflow="fold"), show_header=False, box=None)
    for name, value in facts.items():
        table.add_row(name.replace("_", " "), _value_text(value))
    return table


def _value_text(value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def part_text(part: Mapping[str, Any], folder: str = "") -> str:
    """Say which impressions these are. A relative path starts at `folder`."""
    since = f", from {part['since']}" if part["since"] else ""
    until = f", before {part['until']}" if part["until"] else ""
    return f"{part['name']}: {Path(folder, part['path'])}{since}{until}"


def curve_text(row: Mapping[str, Any]) -> str:
    """Return a row of a learning curve as one line. The first says what the scores are."""
    scores = ", ".join(f"{METRICS[key]} {100 * row[key]:.2f}" for key in ("auc", "mrr", "ndcg10"))
    epsilon = "" if row["epsilon"] is None else f"ε {row['epsilon']:.3g}, "
    traffic = f"{size_text(row['bytes_per_reader'])} a reader"
    line = f"Round {row['round']} of {row['rounds']}: {scores}; {epsilon}{traffic}"
    return line if row["round"] else f"{OUTSIDE_THE_GUARANTEE}\n{line}"


def size_text(size: float) -> str:
    """Return a number of bytes to three digits, in the unit that suits it."""
    for unit in ("bytes", "KB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} GB"


def export_text(result: Mapping[str, Any]) -> str:
    """Say what `export` wrote, and how to load it."""
    lines = [f"{result['articles']:,} articles' vectors written to {result['catalogue']}"]
    if not result["model"]:
        return "\n".join([*lines, f"No model was written: {result['no_model']}"])
    trust = ", trust_remote_code=True" if result["has_code"] else ""
    lines.append(f"Load the model with SentenceTransformer({result['model']!r}{trust})")
    if result["title_only"]:
        lines.append("It reads titles alone, and the articles' vectors also had their other fields")
    return "\n".join(lines)


def below_floor_text(report: Mapping[str, Any]) -> str | None:
    """Say so, if training has made the ranking worse."""
    if not report["metrics"] or report["metrics"]["auc"] >= report["floor"]["auc"]:
        return None
    gap = 100 * (report["floor"]["auc"] - report["metrics"]["auc"])
    verdict = f"This run ended {gap:.2f} points of AUC below the floor"
    if report["negatives"] == "drawn" and report["model"] == "timely":
        return (
            f"{verdict}. Drawn negatives are all recent, so a model that favours new articles "
            "loses on each click on an older one. Judge this run by hit@10."
        )
    remedy = "More readers, a larger epsilon or a smaller learning_rate may help."
    if report["privacy"]["epsilon"] is None:
        remedy = "More readers or a smaller learning_rate may help."
    if not (report["model"] in DEFAULT_MODELS or report["residual"]):
        remedy = "Set residual, to start this model at the floor."
    return f"{verdict}: it ranks worse than no training. {remedy}"


def show_evaluation(console: Console, result: Mapping[str, Any]) -> None:
    """Print what `evaluate` returned."""
    rows = {result["protocol"]: result}
    for name, label in [
        ("by_history", "history {}"),
        ("by_articles", "{} articles"),
        ("by_readers", "{}"),
    ]:
        for group, metrics in (result[name] or {}).items():
            rows[f"  {label.format(group)} ({metrics['impressions']:,})"] = metrics
    names = ("impressions", "left_out", "diversity", "novelty", "coverage")
    facts = {name: result[name] for name in names}
    for name, margin in result["margins"].items():
        facts[name] = f"{result[name]:.3f} ± {margin:.3f}"
    console.print(metrics_table(rows), "", facts_table(facts))
    console.print(f"\nScored on {part_text(result['scored_on'])}")
    if result["negatives"] == "drawn":
        console.print(f"\nNegatives: {DRAWN_NEGATIVES}")
    if result["protocol"] == "replay":
        console.print(f"\nTrending: {_trending_text(result)}. {result['assumes']}")


def _trending_text(replayed: Mapping[str, Any]) -> str:
    hits = f"hit@10 {100 * replayed['hit10']:.1f}"
    terms = f"horizon {replayed['horizon']}, availability {replayed['availability']}"
    if replayed["aggregation"] == "helper":
        sent = f"{replayed['uploads']:,} uploads, {replayed['contributions']:,} with clicks"
        if per_visit := replayed["upload_bytes_per_visit"]:
            sent += f", {per_visit / 1000:.0f} KB a visit"
    elif replayed["cohorts"]:
        summed = replayed["cohorts"] - replayed["failed_cohorts"]
        sent = f"{replayed['contributions']:,} contributions, in {summed:,} cohorts"
    else:
        sent = "no window had enough readers online for a cohort; try aggregation helper"
    return f"{hits} ({terms}); {sent}"


def show_audit(console: Console, result: Mapping[str, Any]) -> None:
    """Print what `audit` returned, with the attack on clicks if there was one."""
    verdict = "BREAKS" if result["violated"] else "is within"
    console.print(
        f"The attack shows that ε is at least {result['epsilon_lower_bound']:.2f}, "
        f"which {verdict} the claim of {result['epsilon']:g}.\n"
    )
    facts = {f"ε at least, if {name}": bound for name, bound in result["by_attack"].items()}
    for name, value in result.items():
        if name not in ("violated", "clicks", "by_attack") and value is not None:
            facts[name] = value
    console.print(facts_table(facts))
    if "clicks" in result:
        table = Table("method", "the server sees", "clicks told apart", "named", box=None)
        for view in result["clicks"]:
            shares = (f"{view[name]:.1%}" for name in ("told_apart", "named"))
            table.add_row(view["method"], view["server_sees"], *shares)
        console.print("", table)


def _running_out_text(status: Mapping[str, Any]) -> str:
    if status["aggregation"] == "helper":
        return "unknown, because what uploads have cost is private"
    spent = f"{status['devices_exhausted']:,} of {status['devices_enrolled']:,} are spent"
    if status["budgets_run_out"]:
        return f"{spent}; most of those that take part, by {status['budgets_run_out']}"
    return spent


def show_status(console: Console, status: Mapping[str, Any]) -> None:
    """Print a server's status, and a row for each of its last rounds."""
    facts = {name: value for name, value in status.items() if name not in _SAID_IN_WORDS}
    facts["cohorts"] = ", ".join(f"{n:,} {outcome}" for outcome, n in status["cohorts"].items())
    facts["trending_cohorts"] = ", ".join(
        f"{n:,} {o}" for o, n in status["trending_cohorts"].items()
    )
    if status["aggregation"] == "helper":
        facts = {name: value for name, value in facts.items() if name not in _OF_TURNS}
        facts["tasks"] = facts.pop("cohorts")
        facts["trending_tasks"] = facts.pop("trending_cohorts")
    else:
        facts = {name: value for name, value in facts.items() if name not in _OF_UPLOADS}
    keys = {name: facts.pop(name, None) for name in ("helper_key", "leader_key")}
    facts["held_up"] = "; ".join(map(": ".join, status["held_up"].items())) or "nothing"
    facts["budgets_run_out"] = _running_out_text(status)
    console.print(facts_table(facts))
    for name, key in keys.items():  # outside the table, which would break a key in two
        if key:
            console.print(f"{name.replace('_', ' ').capitalize()}: {key}")
    table = Table("round", "version", "invited", "summed", "floor AUC", "model's gain", box=None)
    for each in status["rounds"]:
        figures = ["lost in the noise", ""]
        if quality := each["quality"]:
            floor = 100 * quality["floor_auc"]
            model = 100 * quality["model_auc"]
            figures = [
                f"{floor:.1f} ± {100 * quality['auc_margin']:.1f}",
                f"{model - floor:+.1f} ± {100 * quality['gain_margin']:.1f}",
            ]
        counts = (f"{each[name]:,}" for name in ("round", "version", "invited", "devices"))
        table.add_row(*counts, *figures)
    if status["rounds"]:
        console.print("", table)
    for advice in status["advice"]:
        console.print(f"\n{advice}")


def show_run(console: Console, report: Mapping[str, Any], folder: object) -> None:
    """Print what `simulate` returned."""
    privacy = report["privacy"]
    cost = report["cost"]
    metrics = report["metrics"]
    guarantee = "none"
    if privacy["epsilon"] is not None:
        guarantee = f"ε = {privacy['epsilon']:.4g}, δ = {privacy['delta']:.3g} for each reader"
        if "epsilon_per_coordinate" in privacy:
            guarantee += f" (each value of one upload: ε = {privacy['epsilon_per_coordinate']:.2g})"
        if report["seeded"]:
            guarantee += " (void if the seed is known)"
    rounds = f"{report['rounds']} {'rounds' if cost['client_updates'] else 'epochs'}"
    if report["abandoned_rounds"]:
        rounds += f" ({report['abandoned_rounds']} abandoned)"
    facts = {
        "privacy": guarantee,
        "trained": f"{report['readers']:,} readers, {rounds}, {cost['train_seconds']:.1f} s",
    }
    facts |= {name: privacy[name] for name in ("revealed", "conditional_on") if name in privacy}
    if privacy.get("aggregation") == "helper":
        facts["aggregation"] = "one-shot uploads; ε holds if either aggregator is honest"
    if report["attackers"]:
        facts["attackers"] = f"{report['attackers']:.3g} of the devices lied as hard as they could"
    if report["content"] != "titles":
        no_content = "none, so only categories, ages and trends count, and the floor is chance"
        facts["content"] = no_content if report["content"] == "none" else report["content"]
    if report["stopped_early"]:
        facts["stopped"] = report["stopped_early"]
    if metrics:
        rows = {report["method"]: metrics, "floor": report["floor"]}
        if replayed := report.get("replay"):
            rows["replay, with trending"] = replayed
            facts["trending"] = _trending_text(replayed)
        console.print(metrics_table(rows), "")
        facts["scored"] = (
            f"{report['scored']}, {metrics['impressions']:,} impressions, "
            f"{metrics['left_out']:,} left out"
        )
    if report["negatives"] == "drawn":
        facts["negatives"] = DRAWN_NEGATIVES
    if cost["client_updates"]:
        facts["traffic"] = f"{cost['bytes_per_client_round']:,} bytes a client a round"
    else:
        facts["traffic"] = f"{cost['bytes_per_reader']:,} bytes a reader, for their whole log"
    if drift := report["encoder_drift"]:
        shares = ", ".join(f"{100 * share:.2g}%" for share in drift["by_layer"])
        facts["encoder"] = (
            f"its trained layers moved by {shares} of their norms, and titles' vectors keep a "
            f"cosine of {drift['title_cosine']:.4f}"
        )
    if cost["catalogue_bytes"]:
        facts["catalogue"] = f"{cost['catalogue_bytes'] / 1e6:.1f} MB once, before compression"
    console.print(facts_table(facts))
    for name in ("trained_on", "scored_on"):  # outside the table, which would break a long path
        if report[name]:
            label = name.replace("_", " ").capitalize()
            console.print(f"{label} {part_text(report[name], report['data'])}")
    if warning := below_floor_text(report):
        console.print(warning)
    console.print(f"Run written to {folder}")


def show_budget(console: Console, facts: Mapping[str, Any]) -> None:
    """Print what `budget` returned."""
    console.print(facts_table({name: facts[name] for name in facts if name != "forecast"}))
    if "forecast" not in facts:
        console.print("\nThis has every reader there at once. For a real audience, give --visits.")
        return
    table = Table("forecast", "aggregation", "devices", "cohorts", "noise on mean", box=None)
    for purpose, label in [("training", "a round of training"), ("trending", "a trending window")]:
        for aggregation, sums in facts["forecast"].items():
            if expected := sums.get(purpose):
                noise = expected["noise_on_mean"]
                table.add_row(
                    label,
                    aggregation,
                    f"{expected['devices']:,.0f}",
                    "" if expected["cohorts"] is None else f"{expected['cohorts']:,.0f}",
                    "too few are online together" if noise is None else f"{noise:.2g}",
                )
    console.print("", table)
