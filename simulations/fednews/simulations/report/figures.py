"""The report's figures. Each series has a marker as well as a colour."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from fednews.simulations.report.estimates import Estimate, curves

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "os^DvPX*"
MAX_SERIES = 14
MOST_EVEN_ROUNDS = 200  # past this, rounds are on a logarithmic axis
_STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,  # a run's name may have dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "fednews",
}
Drawing = dict[str, bytes]  # by format


@dataclass
class Figures:
    """Draws AUC against ε, the number of readers, rounds and traffic.

    Intervals are of the gain over the floor, drawn above the floor.
    """

    floor: float
    ceiling: Estimate | None
    estimates: list[Estimate]
    typical: list[Estimate]  # one for each series

    def draw(self) -> dict[str, Drawing]:
        """Return each figure that has something to show, by name, as SVG and PDF."""
        # Each of these draws its series, and yields their labels and handles for the legend.
        plots: dict[str, Callable[[Axes], Iterator[tuple[str, Any]]]] = {
            "epsilon": self._by_epsilon,
            "replay": partial(self._by_epsilon, protocol="replay"),
            "population": self._by_population,
            "bytes": self._by_bytes,
            "rounds": self._by_rounds,
            "total_bytes": self._by_total_bytes,
        }
        drawings = {}
        # The font lacks some scripts; the tables have those names whole.
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
            for name, plot in plots.items():
                axes = Figure(figsize=(5, 3.6), layout="constrained").subplots()
                drawn = dict(plot(axes))
                if drawn:
                    protocol = "replay" if name == "replay" else "static"
                    drawings[name] = self._finish(axes, drawn, protocol)
        return drawings

    def _by_epsilon(self, axes: Axes, protocol: str = "static") -> Iterator[tuple[str, Any]]:
        having = [each for each in self.estimates if protocol in each.gains]
        series = dict(list(curves(having).items())[:MAX_SERIES])
        values = sorted({each.row.config.epsilon for points in series.values() for each in points})
        places = {value: math.log2(value) for value in values if math.isfinite(value)}
        places[math.inf] = max(places.values(), default=0) + 1.5
        for i, (name, points) in enumerate(series.items()):
            # Series are moved aside a little, so that their intervals do not hide each other.
            aside = 0.12 * (i - (len(series) - 1) / 2) * min(1, 4 / len(series))
            xs = [places[each.row.config.epsilon] + aside for each in points]
            finite = [each for each in points if math.isfinite(each.row.config.epsilon)]
            yield name, self._points(axes, name, xs, points, joined=len(finite), protocol=protocol)
        labels = [f"{value:g}" if math.isfinite(value) else "no\nnoise" for value in values]
        axes.set_xticks([places[value] for value in values], labels)
        axes.set_xlabel("ε for each reader (smaller is more private)")

    def _by_population(self, axes: Axes) -> Iterator[tuple[str, Any]]:
        series: dict[tuple[str, float | None], list[Estimate]] = {}
        for each in sorted(self.estimates, key=lambda each: each.fact("readers")):
            series.setdefault((each.row.series, each.row.epsilon), []).append(each)
        varied = [(key, points) for key, points in series.items() if len(points) > 1]
        ticks = set()
        for (name, epsilon), points in varied[:MAX_SERIES]:
            xs = [each.fact("readers") for each in points]
            ticks.update(xs)
            label = name if epsilon is None else f"{name}, ε = {epsilon:g}"
            yield label, self._points(axes, name, xs, points, joined=len(points))
        axes.set(xscale="log", xlabel="Readers who train")
        axes.set_xticks(sorted(ticks), [f"{count:,}" for count in sorted(ticks)])

    def _by_bytes(self, axes: Axes) -> Iterator[tuple[str, Any]]:
        sizes: list[float] = []
        for each in self.typical[:MAX_SERIES]:
            if size := each.mean("cost", "bytes_per_client_round"):
                name = each.row.series
                # Moved aside a little if another has the same.
                aside = 1.08 ** sizes.count(size)
                sizes.append(size)
                yield name, self._points(axes, name, [size * aside], [each], joined=0)
        axes.set(xscale="log", xlabel="A client's traffic in one round")
        _widen_to_decades(axes)
        axes.xaxis.set_major_formatter(EngFormatter("B"))

    def _by_rounds(self, axes: Axes) -> Iterator[tuple[str, Any]]:
        longest = 0
        for each in self.typical[:MAX_SERIES]:
            if each.row.config.method_class.supports.clients and (rows := each.fact("history")):
                longest = max(longest, rows[-1]["round"])
                yield each.row.series, self._curve(axes, each.row.series, rows, "round")
        axes.set_xlabel("Rounds")
        if longest > MOST_EVEN_ROUNDS:
            axes.set_xscale("symlog", linthresh=1)
            axes.xaxis.set_major_formatter(EngFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    def _by_total_bytes(self, axes: Axes) -> Iterator[tuple[str, Any]]:
        for each in self.typical[:MAX_SERIES]:
            rows = [row for row in each.fact("history") if row["bytes"]]
            if not each.row.config.method_class.supports.clients:
                rows = rows[-1:]  # the logs are sent once, before any epoch
            if rows:
                yield each.row.series, self._curve(axes, each.row.series, rows, "bytes")
        axes.set(xscale="log", xlabel="All readers' traffic so far")
        axes.xaxis.set_major_formatter(EngFormatter("B"))
        _widen_to_decades(axes)

    def _curve(self, axes: Axes, name: str, rows: list[dict[str, Any]], along: str) -> Any:
        """Draw a learning curve against one of its columns, and return its handle."""
        xs = [row[along] for row in rows]
        [handle] = axes.plot(xs, [100 * row["auc"] for row in rows], **self._look(name))
        return handle

    def _look(self, name: str) -> dict[str, Any]:
        order = self._order(name)
        colour = COLOURS[order % len(COLOURS)]
        return {"color": colour, "marker": MARKERS[order % len(MARKERS)], "markersize": 5}

    def _points(
        self,
        axes: Axes,
        name: str,
        xs: Sequence[float],
        points: list[Estimate],
        joined: int,
        protocol: str = "static",
    ) -> Any:
        """Draw a series, with a line through its first `joined` points, and return its handle."""
        values, low, high = 100 * (self.floor + np.array([p.gain(protocol) for p in points]).T)
        look = self._look(name)
        colour = look["color"]
        axes.vlines(xs, low, high, colour, alpha=0.4, linewidth=1.2)
        axes.plot(xs[:joined], values[:joined], color=colour)
        [handle] = axes.plot(xs, values, linestyle="", **look)
        return handle

    def _order(self, name: str) -> int:
        """Return a series' number, the same in every figure. The ceiling's comes last."""
        names = [each.row.series for each in self.estimates if each is not self.ceiling]
        return list(dict.fromkeys([*names, name])).index(name)

    def _finish(self, axes: Axes, drawn: dict[str, Any], protocol: str) -> Drawing:
        """Add the floor, the ceiling and the legend, and render the figure."""
        line: Any = {"color": "#555555", "linewidth": 1, "zorder": 0}
        if self.ceiling and protocol in self.ceiling.gains:
            height = 100 * (self.floor + self.ceiling.gain(protocol).value)
            drawn["ceiling: no privacy"] = axes.axhline(height, linestyle="--", **line)
        drawn["floor: no training"] = axes.axhline(100 * self.floor, linestyle=":", **line)
        axes.set_ylabel(f"AUC × 100, {protocol}")
        axes.xaxis.set_minor_locator(NullLocator())
        _add_legend(axes.figure, drawn)
        return _rendered(axes.figure)


def _widen_to_decades(axes: Axes) -> None:
    """End a logarithmic axis on powers of ten, so that it has at least two labels."""
    if axes.has_data():
        low = math.log10(axes.dataLim.xmin / 1.1)
        high = math.log10(axes.dataLim.xmax * 1.1)
        axes.set_xlim(10 ** math.floor(low), 10 ** math.ceil(high))


def _add_legend(figure: Any, drawn: dict[str, Any]) -> None:
    """Put the legend below the axes, and make the figure taller to hold it."""
    labels = [f" {name if len(name) < 56 else name[:54] + '…'}" for name in drawn]
    longest = max(map(len, labels))
    if longest < 22:
        columns = 3
    elif longest <= 30:
        columns = 2
    else:
        columns = 1
    figure.set_figheight(3.2 + 0.2 * math.ceil(len(labels) / columns))
    figure.legend(
        drawn.values(),
        labels,
        loc="outside lower center",
        ncols=columns,
        fontsize=9,
        handletextpad=0.2,
        columnspacing=1,
    )


def _rendered(figure: Any) -> Drawing:
    """Return the figure's files, with no date in them, so that the same data gives equal bytes."""
    drawing = {}
    for kind, undated in [("svg", {"Date": None}), ("pdf", {"CreationDate": None})]:
        file = io.BytesIO()
        figure.savefig(file, format=kind, metadata=undated)
        drawing[kind] = file.getvalue()
    return drawing
