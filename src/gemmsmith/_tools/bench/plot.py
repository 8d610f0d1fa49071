"""Draws speed-up per case, and rate against size under the peak."""

import io
from collections.abc import Sequence
from typing import Any

from .comparison import Result
from .peers import NUMPY, OURS, TORCH
from .scaling import DTYPE, Rates

FORMATS = ("png", "svg", "pdf")
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = {OURS: "#009E73", NUMPY: "#0072B2", TORCH: "#E69F00"}
_INCHES_A_CASE, _INCHES_OF_RATES = 0.27, 3.2


def draw(results: Sequence[Result], rates: Rates, heading: str, format: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    heights = [1 + _INCHES_A_CASE * len(results), _INCHES_OF_RATES]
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
        _speedups(above.subplots(), results)
        _rates(below.subplots(), rates)
        picture = io.BytesIO()
        figure.savefig(picture, format=format, dpi=120)
    return picture.getvalue()


def _speedups(axes: Any, results: Sequence[Result]) -> None:
    """Bars start at 1 on a log scale, so that a loss is as long as an equal win."""
    peers = [x for x in (NUMPY, TORCH) if any(x in result.seconds for result in results)]
    thickness = 0.84 / len(peers)
    for position, peer in enumerate(peers):
        offset = (position - (len(peers) - 1) / 2) * thickness
        found = {i + offset: x.speedup(peer) for i, x in enumerate(results) if peer in x.seconds}
        lengths = [speedup - 1 for speedup in found.values()]
        bars = axes.barh(
            list(found), lengths, thickness, left=1, color=_COLOURS[peer], label=f"over {peer}"
        )
        axes.bar_label(bars, [f"{x:.2f}" for x in found.values()], padding=2, fontsize=7)
    for i in range(1, len(results)):
        if results[i].group != results[i - 1].group:
            axes.axhline(i - 0.5, color="0.75", linewidth=0.6)

    speedups = [x.speedup(peer) for x in results for peer in peers if peer in x.seconds]
    axes.set_xscale("log", base=2)
    least, most = min(0.9, *speedups), max(2, *speedups)
    room = (most / least) ** 0.1  # for the bars' labels
    axes.set_xlim(least / room, most * room)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(results)), [_label(x) for x in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x")
    axes.set_title("Speed-up; under 1x is a loss", loc="left")
    _legend_above(axes)


def _label(result: Result) -> str:
    return result.case + " (WRONG)" * (not result.agrees) + " (busy)" * result.was_crowded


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
