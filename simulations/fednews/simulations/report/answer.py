"""Which ε to choose, in plain words."""

import math
from dataclasses import dataclass
from itertools import takewhile

from fednews.simulations.report.estimates import Estimate, Interval, curves

KEPT = 0.95  # the share of the gain without privacy that an ε must keep


@dataclass(frozen=True)
class Answer:
    """The ε to choose for one series of runs, and the sentences that say so."""

    series: str | None
    epsilon: float | None  # the smallest that is shown to keep the gain
    headline: str
    detail: str


def answers(estimates: list[Estimate], ceiling: Estimate | None) -> list[Answer]:
    """Return an answer for each series, or a single one that says why there is none."""
    series = {}
    for name, points in curves(estimates).items():
        finite = [each for each in points if math.isfinite(each.row.config.epsilon)]
        if finite:
            series[name] = finite
    if not (ceiling and series):
        lacking = "run with a finite ε" if ceiling else "run without privacy to compare with"
        return [_no_answer(f"This report has no finished {lacking}.")]
    gain = ceiling.gain()
    if gain.low <= 0:
        detail = (
            f"Even without privacy, training gains {_points(gain)} over no training, which may be "
            "nothing. More scored readers would narrow that."
        )
        return [_no_answer(detail)]
    return [_answer(name, points, ceiling) for name, points in series.items()]


def _no_answer(detail: str) -> Answer:
    headline = "The data cannot tell which ε is enough."
    return Answer(series=None, epsilon=None, headline=headline, detail=detail)


def _answer(name: str, points: list[Estimate], ceiling: Estimate) -> Answer:
    """Find the smallest ε of one series that keeps the gain. `points` are by rising ε."""
    by_epsilon = {each.row.config.epsilon: each for each in points}
    surplus = {
        epsilon: Interval.of(each.gains["static"] - KEPT * ceiling.gains["static"])
        for epsilon, each in by_epsilon.items()
    }
    # An ε counts only if every larger one does too, so that one lucky run decides nothing.
    shown = list(takewhile(lambda epsilon: surplus[epsilon].low >= 0, reversed(surplus)))
    likely = list(takewhile(lambda epsilon: surplus[epsilon].value >= 0, reversed(surplus)))
    too_small = list(takewhile(lambda epsilon: surplus[epsilon].high < 0, surplus))
    largest = max(by_epsilon)
    goal = f"{KEPT:.0%} of the gain of training without privacy"
    ruled_out = f" ε = {max(too_small):g} or less is too little." if too_small else ""
    if shown:
        smallest = min(shown)
        headline = f"With “{name}”, ε = {smallest:g} is the smallest that is shown to keep {goal}."
        detail = _compared(by_epsilon[smallest], ceiling) + ruled_out
        return Answer(name, epsilon=smallest, headline=headline, detail=detail)
    if len(too_small) == len(surplus):
        headline = f"With “{name}”, no ε up to {largest:g} keeps {goal}."
        detail = _compared(by_epsilon[largest], ceiling)
        return Answer(name, epsilon=None, headline=headline, detail=detail)
    headline = f"With “{name}”, the data cannot tell which ε keeps {goal}."
    nearest = min(likely, default=largest)
    guess = f"The best guess is ε = {nearest:g}." if likely else "No ε reached it on average."
    detail = f"{guess} {_compared(by_epsilon[nearest], ceiling)}{ruled_out}"
    return Answer(name, epsilon=None, headline=headline, detail=detail)


def _compared(estimate: Estimate, ceiling: Estimate) -> str:
    """Say what a private run gains, and what share that is of the gain without privacy."""
    gain = estimate.gain()
    best = ceiling.gain().value
    if gain.value > best:  # by chance, or because the ceiling's settings suit this log badly
        share = "no less than"
    elif gain.value > 0:
        share = f"{gain.value / best:.0%} of"
    else:
        share = "none of"
    return (
        f"At ε = {estimate.row.config.epsilon:g} it gains {_points(gain)} over no training. "
        f"That is {share} the {100 * best:.1f} points that training without privacy gains."
    )


def _points(gain: Interval) -> str:
    value, low, high = (f"{100 * each:.1f}".replace("-", "−") for each in gain)
    return f"{value} points of AUC (95% interval {low} to {high})"
