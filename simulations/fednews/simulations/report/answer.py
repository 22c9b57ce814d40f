"""Which ε to choose, in plain words."""

import math
from dataclasses import dataclass
from itertools import takewhile

from fednews.simulations.report.estimates import Estimate, Interval, curves

KEPT = 0.95


@dataclass(frozen=True)
class Answer:
    series: str | None
    epsilon: float | None  # the smallest that is shown to keep the gain
    headline: str
    detail: str


def answers(estimates: list[Estimate], ceiling: Estimate | None) -> list[Answer]:
    """Return one for each series, or one that says why there is none."""
    series = {
        name: finite
        for name, points in curves(estimates).items()
        if (finite := [each for each in points if math.isfinite(each.row.config.epsilon)])
    }
    unknown = "The data cannot tell which ε is enough."
    if not (ceiling and series):
        lacking = "run with a finite ε" if ceiling else "run without privacy to compare with"
        return [Answer(None, None, unknown, f"This report has no finished {lacking}.")]
    if (gain := ceiling.gain()).low <= 0:
        detail = (
            f"Even without privacy, training gains {_points(gain)} over no training, which may be "
            "nothing. More scored readers would narrow that."
        )
        return [Answer(None, None, unknown, detail)]
    return [_answer(name, points, ceiling) for name, points in series.items()]


def _answer(name: str, points: list[Estimate], ceiling: Estimate) -> Answer:
    """An ε counts only if every larger one does too, so that one lucky run decides nothing."""
    spare = {
        each.row.config.epsilon: Interval.of(each.gains["static"] - KEPT * ceiling.gains["static"])
        for each in points
    }
    by_epsilon = {each.row.config.epsilon: each for each in points}
    shown = list(takewhile(lambda e: spare[e].low >= 0, reversed(spare)))
    likely = list(takewhile(lambda e: spare[e].value >= 0, reversed(spare)))
    too_small = list(takewhile(lambda e: spare[e].high < 0, spare))
    goal = f"{KEPT:.0%} of the gain of training without privacy"

    def compared(epsilon: float) -> str:
        gain, best = by_epsilon[epsilon].gain(), ceiling.gain().value
        share = f"{gain.value / best:.0%} of" if gain.value > 0 else "none of"
        if gain.value > best:  # by chance, or because the ceiling's settings suit this log badly
            share = "no less than"
        return (
            f"At ε = {epsilon:g} it gains {_points(gain)} over no training. That is {share} the "
            f"{100 * best:.1f} points that training without privacy gains."
        )

    ruled_out = f" ε = {too_small[-1]:g} or less is too little." if too_small else ""
    if shown:
        headline = f"With “{name}”, ε = {shown[-1]:g} is the smallest that is shown to keep {goal}."
        return Answer(name, shown[-1], headline, compared(shown[-1]) + ruled_out)
    if len(too_small) == len(spare):
        headline = f"With “{name}”, no ε up to {max(spare):g} keeps {goal}."
        return Answer(name, None, headline, compared(max(spare)))
    headline = f"With “{name}”, the data cannot tell which ε keeps {goal}."
    guess = f"The best guess is ε = {likely[-1]:g}." if likely else "No ε reached it on average."
    detail = f"{guess} {compared(likely[-1] if likely else max(spare))}{ruled_out}"
    return Answer(name, None, headline, detail)


def _points(gain: Interval) -> str:
    value, low, high = (f"{100 * each:.1f}".replace("-", "−") for each in gain)
    return f"{value} points of AUC (95% interval {low} to {high})"
