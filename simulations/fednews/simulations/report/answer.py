"""Which ε to choose, in plain words."""

import math
from dataclasses import dataclass
from itertools import takewhile

from fednews.simulations.cli.display import size_text
from fednews.simulations.report.estimates import (
    Estimate,
    Interval,
    curves,
    shortfall,
    without_noise,
)

FALSE_ALARMS = 0.01
_BY_UPLOADS = "Devices upload once to two organisations, and need not be online together."


@dataclass(frozen=True)
class Answer:
    """The ε to choose for one series of runs, and the sentences that say why."""

    series: str | None
    epsilon: float | None  # None only if the report has no ε to choose from
    headline: str
    detail: str  # what the noise costs, and how sure that is
    cost: Interval | None = None  # of the noise, in AUC
    method: str = ""  # what it is
    gain: str = ""  # what is left after the noise, and what the method costs by itself
    protection: str = ""
    traffic: str = ""


def answers(estimates: list[Estimate], ceiling: Estimate | None, tolerance: float) -> list[Answer]:
    """Return an answer for each series, or a single one that says why there is none.

    `tolerance` is what the noise may cost, in points of AUC.
    """
    series = curves(estimates)
    found = [
        _answer(series[name][:-1], reference, ceiling, tolerance)
        for name, reference in without_noise(estimates).items()
        if len(series[name]) > 1
    ]
    detail = "It has no finished run with a finite ε, beside the same run without noise."
    return found or [Answer(None, None, "This report cannot recommend an ε.", detail)]


def membership_bounds(epsilon: float, delta: float) -> tuple[float, float]:
    """Return any test's most true positives at 1% false ones, and its best accuracy on a toss."""
    shrink = math.exp(-min(epsilon, 500))
    true = min(FALSE_ALARMS / shrink + delta, 1 - shrink * (1 - FALSE_ALARMS - delta))
    return true, (1 + delta * shrink) / (1 + shrink)


def explained(estimate: Estimate) -> str:
    """Say what a run's method is."""
    config = estimate.row.config
    method = config.method_class
    has_helper = config.uses_helper and method.supports.device_budgets
    return f"{method.summary} {_BY_UPLOADS}" if has_helper else method.summary


def _answer(
    points: list[Estimate], reference: Estimate, ceiling: Estimate | None, tolerance: float
) -> Answer:
    """Choose the smallest ε whose noise is cheap enough, or else the largest that was tried."""
    limit = tolerance / 100
    by_epsilon = {each.row.config.epsilon: each for each in points}
    draws = {epsilon: shortfall(each, reference) for epsilon, each in by_epsilon.items()}
    costs = {epsilon: Interval.of(each) for epsilon, each in draws.items()}
    # An ε counts only if every larger one does too, so that one lucky run decides nothing.
    likely = list(takewhile(lambda epsilon: costs[epsilon].value <= limit, reversed(costs)))
    certain = list(takewhile(lambda epsilon: costs[epsilon].high <= limit, reversed(costs)))
    epsilon = min(likely, default=max(costs))
    chosen = by_epsilon[epsilon]
    name = chosen.row.series

    headline = f"Choose ε = {epsilon:g} with “{name}”."
    if not likely:
        headline = f"With “{name}”, even ε = {epsilon:g} costs more than {tolerance:g} points."
    detail = f"Its noise costs {_points(costs[epsilon])} against the same method without noise."
    if epsilon in certain:
        detail += f" So it is sure to cost under {tolerance:g} points."
    elif likely:
        share = (draws[epsilon][1:] <= limit).mean()
        detail += (
            f" It costs under {tolerance:g} points in {share:.0%} of resamples, which is not sure."
        )
        detail += f" ε = {min(certain):g} is sure to." if certain else ""
    smaller = [each for each in costs if each < epsilon]
    if likely and smaller:
        cost = _number(costs[max(smaller)].value)
        detail += f" The next smaller, ε = {max(smaller):g}, costs {cost}."
    elif likely:
        detail += " No smaller ε was tried."
    return Answer(
        series=name,
        epsilon=epsilon,
        headline=headline,
        detail=detail,
        cost=costs[epsilon],
        method=explained(chosen) + _division(chosen),
        gain=_gain(chosen, reference, ceiling),
        protection=_protection(chosen),
        traffic=_traffic(chosen),
    )


def _division(chosen: Estimate) -> str:
    """Say how much of the budget training had, if trending had the rest."""
    of_training = chosen.fact("privacy").get("epsilon_of_training")
    if not (of_training and chosen.row.config.trending_share):
        return ""
    return (
        f" Training alone has ε = {of_training:.2f}, and the rest is kept for finding trends. "
        "The costs here are those of training."
    )


def _gain(chosen: Estimate, reference: Estimate, ceiling: Estimate | None) -> str:
    gain = chosen.gain()
    text = f"It gains {_points(gain)} over no training"
    if gain.high < 0:
        text += ", so it is worse than not training at all"
    elif gain.low <= 0:
        text += ", which may be nothing"
    if not ceiling:
        return f"{text}."
    of_method = Interval.of(shortfall(reference, ceiling))
    return (
        f"{text}. Apart from the noise, the method itself costs {_points(of_method)} against "
        "collecting everyone's clicks."
    )


def _protection(chosen: Estimate) -> str:
    config = chosen.row.config
    found, _ = membership_bounds(config.epsilon, config.delta)
    trusts = config.method_class.trust.trusts
    if config.method_class.supports.device_budgets and not config.has_local_noise:
        trusts = "A server that follows the protocol, and most of the reader's cohort"
        if config.uses_helper:
            trusts = "Either one of the two organisations"
    return (
        "Suppose that someone has the model and every other reader's data, and tests whether one "
        f"reader's clicks were used. If they accuse {FALSE_ALARMS:.0%} of readers wrongly, they "
        f"catch at most {found:.1%} of those who did take part. "
        f"Readers must trust: {trusts[:1].lower()}{trusts[1:]}."
    )


def _traffic(chosen: Estimate) -> str:
    total = size_text(chosen.mean("cost", "bytes_per_reader"))
    each = size_text(chosen.mean("cost", "bytes_per_client_round"))
    text = f"A reader sends and receives {total} in all of training, and {each} in one round."
    if catalogue := chosen.mean("cost", "catalogue_bytes"):
        text += f" The vectors of the whole catalogue are {size_text(catalogue)} more, once."
    return text


def _points(estimate: Interval) -> str:
    value, low, high = map(_number, estimate)
    return f"{value} points of AUC (95% interval {low} to {high})"


def _number(fraction: float) -> str:
    return f"{100 * fraction:z.2f}".replace("-", "−")
