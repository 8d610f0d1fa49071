"""Draws speed-ups, and rate against size under the peak."""

import io
import statistics
from collections.abc import Sequence
from typing import Any

from .comparison import Result
from .peers import NUMPY, OURS, TORCH
from .scaling import DTYPE, Rates

FORMATS = ("png", "svg", "pdf")
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = {OURS: "#009E73", NUMPY: "#0072B2", TORCH: "#E69F00"}
_INCHES_A_ROW, _INCHES_OF_RATES = 0.3, 2.6


def draw(results: Sequence[Result], rates: Rates, heading: str, format: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    rows = _rows(results)
    heights = [0.7 + _INCHES_A_ROW * len(rows), _INCHES_OF_RATES]
    with matplotlib.rc_context(
        {
            "font.size": 9,
            "text.parse_math": False,
            "text.usetex": False,
            "svg.fonttype": "none",
            "axes.axisbelow": True,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "grid.color": "0.9",
        }
    ):
        figure = Figure(figsize=(9, sum(heights) + 0.5), layout="constrained")
        figure.suptitle(heading, fontsize=9)
        above, below = figure.subfigures(2, squeeze=False, height_ratios=heights).flat
        _speedups(above.subplots(), rows)
        _rates(below.subplots(), rates)
        picture = io.BytesIO()
        figure.savefig(picture, format=format, dpi=120)
    return picture.getvalue()


def _rows(results: Sequence[Result]) -> dict[str, list[Result]]:
    """A row for each group, or for each case if they are all of one group."""
    is_grouped = len({x.group for x in results}) > 1
    rows: dict[str, list[Result]] = {}
    for result in results:
        rows.setdefault(result.group if is_grouped else result.case, []).append(result)
    return rows


def _speedups(axes: Any, rows: dict[str, list[Result]]) -> None:
    """Bars start at 1 on a log scale, so that a loss is as long as an equal win."""
    speedups = [[x.speedup() for x in row] for row in rows.values()]
    means = list(map(statistics.geometric_mean, speedups))
    places = range(len(rows))
    axes.barh(places, [x - 1 for x in means], 0.6, left=1, color=_COLOURS[OURS], alpha=0.6)
    dots = [(x, place) for place, row in enumerate(speedups) for x in row]
    axes.plot(*zip(*dots, strict=True), "k.", markersize=4, label="a case")
    axes.set_yticks(places, [_label(*row) for row in rows.items()])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(places, [f"{x:.2f}" for x in means], fontweight="bold")
    figures.spines["right"].set_visible(False)
    figures.tick_params(length=0)

    axes.set_xscale("log", base=2)
    axes.set_xlim(0.9 * min(1, *map(min, speedups)), 1.1 * max(2, *map(max, speedups)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x")
    axes.set_title("Speed-up over the quickest peer (geometric mean)", loc="left")
    _legend_above(axes)


def _label(name: str, row: list[Result]) -> str:
    is_wrong, was_busy = not all(x.agrees for x in row), any(x.was_crowded for x in row)
    return name + " (WRONG)" * is_wrong + " (busy)" * was_busy


def _rates(axes: Any, rates: Rates) -> None:
    axes.axhline(rates.peak, color="black", linestyle="--", linewidth=0.8, label="measured peak")
    for library, by_size in rates.by_library.items():
        axes.plot(list(by_size), list(by_size.values()), ".-", c=_COLOURS[library], label=library)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="m = n = k", ylabel="GFLOP/s", ylim=(0, None))
    axes.grid()
    axes.set_title(f"Square {DTYPE} products{' (busy)' * rates.was_crowded}", loc="left")
    _legend_above(axes)


def _legend_above(axes: Any) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderaxespad=0)
