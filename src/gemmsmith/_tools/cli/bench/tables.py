"""Each benchmark's results, for reading. A loss is marked in words as well as in colour."""

import statistics
from collections.abc import Mapping, Sequence

from rich.console import RenderableType
from rich.text import Text

from ...bench import families, random_problems, sweep
from ...bench.comparison import LEVEL, Result
from ...bench.peers import NUMPY, OURS, TORCH
from ...bench.sharing import Turns
from ...bench.startup import Cost
from ...terminal import counted, duration, table

_WORST_SHOWN = 15
_WRONG = Text("WRONG", "bold red")


def comparison(results: Sequence[Result]) -> list[RenderableType]:
    shown: list[RenderableType] = [_beside_peers(results)]
    if sums := [(x.case, f"{x.over_untransposed:.2f}") for x in results if x.over_untransposed]:
        shown.append(table(["transposed sum", "time over untransposed"], sums))
    return [*shown, _summary(results)]


def worst_of(results: Sequence[Result]) -> list[RenderableType]:
    """Every loss, and enough others to fill a screen. `results` come worst first."""
    losses = sum(not x.agrees or x.speedup() < random_problems.LOSS for x in results)
    worst = results[: max(losses, _WORST_SHOWN)]
    count = f"The worst {len(worst)} of {len(results)}; {losses} under {random_problems.LOSS}x."
    return [_beside_peers(worst), f"{count}\n{_summary(results)}"]


def _beside_peers(results: Sequence[Result]) -> RenderableType:
    names = [x for x in (OURS, NUMPY, TORCH) if any(x in result.seconds for result in results)]
    shown = table(["case", *names, "speed-up", ""], [])
    for before, result in zip([*results[:1], *results], results, strict=False):
        if result.group != before.group:
            shown.add_section()
        times = (duration(result.seconds[x]) if x in result.seconds else "-" for x in names)
        speedup, style = result.speedup(), "red" if _loses(result) else "green" * _wins(result)
        remark = "slower" if _loses(result) else "busy" * result.was_crowded
        verdict = Text(remark, style) if result.agrees else _WRONG
        shown.add_row(result.case, *times, Text(f"{speedup:.2f}x", style), verdict)
    return shown


def _wins(result: Result) -> bool:
    return result.speedup() > LEVEL


def _loses(result: Result) -> bool:
    return result.speedup() < 1 / LEVEL


def _summary(results: Sequence[Result]) -> str:
    wins, losses = sum(map(_wins, results)), sum(map(_loses, results))
    speedups = [x.speedup() for x in results]
    peer = "the quicker peer" if any(TORCH in x.seconds for x in results) else NUMPY
    return (
        f"Against {peer}: {wins} faster, {len(results) - wins - losses} level, {losses} slower.\n"
        f"Geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x."
        f"{_crowding(sum(x.was_crowded for x in results))}"
        f"{_disagreements([x.agrees for x in results])}"
    )


def _crowding(cases: int) -> str:
    return bool(cases) * (
        f"\nThe cores were busy during {counted(cases, 'case')}, which can flatter gemmsmith."
        "\nRun again on an idle machine, or with --threads 1."
    )


def _disagreements(agreements: Sequence[bool]) -> str:
    wrong = agreements.count(False)
    return f"\n{counted(wrong, 'result')} differed from NumPy's." if wrong else ""


def shares(results: Sequence[families.Share]) -> list[RenderableType]:
    short = Text(f"under {families.MIN_SHARE:.0%}", "red")
    rows = [
        (
            *(x.family, x.case, f"{x.gflops:.1f}", f"{x.peak_gflops:.1f}", f"{x.share:.0%}"),
            _WRONG if not x.agrees else short if x.share < families.MIN_SHARE else "",
        )
        for x in results
    ]
    return [table(["family", "case", "GFLOP/s", "peak", "share", ""], rows, left=2)]


def sweeps(swept: Mapping[sweep.Line, Sequence[sweep.Point]]) -> list[RenderableType]:
    columns = ["algorithm", "size", "1 thread", "GFLOP/s", "vs NumPy", "2 threads", ""]
    shown: list[RenderableType] = []
    for line, points in swept.items():
        shown += [str(line), table(columns, map(_point, points))]
    everything = [point for points in swept.values() for point in points]
    return [
        *shown,
        f"{counted(len(everything), 'size')}: "
        f"{counted(sum(x.is_cliff for x in everything), 'cliff')}, "
        f"{sum(x.threads_harm for x in everything)} slower on two threads."
        f"{_disagreements([x.agrees for x in everything])}",
    ]


def _point(x: sweep.Point) -> list[str | Text]:
    faults = {"WRONG": not x.agrees, "cliff": x.is_cliff, "threads harm": x.threads_harm}
    return [
        *(x.algorithm, f"{x.size:,}", duration(x.one_thread)),
        f"{x.flops / x.one_thread / 1e9:.1f}",
        *(f"{x.numpy / x.one_thread:.2f}x", f"{x.one_thread / x.two_threads:.2f}x"),
        Text(", ".join(name for name, is_found in faults.items() if is_found), "red"),
    ]


def costs(results: Sequence[Cost]) -> list[RenderableType]:
    def row(x: Cost) -> list[str | Text]:
        multiple = f"{x.figure:.2f}x {x.reference}" if x.reference else ""
        limit = f"{x.limit:g}x" if x.reference else f"{x.limit:g} s"
        return [x.name, duration(x.seconds), multiple, limit, Text("over" * (not x.holds), "red")]

    return [table(["cost", "time", "", "budget", ""], map(row, results))]


def turns(results: Sequence[Turns]) -> list[RenderableType]:
    rows = [
        (
            x.other,
            x.product,
            duration(x.ours_alone),
            f"{x.ours_alone / x.ours_in_turn:.0%}",
            duration(x.theirs_alone),
            f"{x.theirs_alone / x.theirs_in_turn:.0%}",
        )
        for x in results
    ]
    heads = ["in turn with", "float32", "ours alone", "kept", "theirs alone", "kept"]
    return [table(heads, rows), "Kept: the speed when taking turns, as a share of the speed alone."]
