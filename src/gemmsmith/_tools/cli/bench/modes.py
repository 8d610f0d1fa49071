"""From the command's arguments to each benchmark's measurements, and from those to the screen."""

import argparse
import importlib.util
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import RenderableType

from ...._api.options import kernels, num_threads
from ...._core.files import require_writable, write_whole
from ...._core.settings import current_settings
from ...._cpu.machine import hardware
from ...._cpu.machine.families import runnable_families
from ...._version import VERSION
from ...bench import cases, families, peers, plot, random_problems, scaling, sharing, startup, sweep
from ...bench.comparison import USUAL_EFFORT, compare
from ...shapes import AnyShape, Shape, parse
from ...terminal import console, counted, track
from ...words import parse_dtype
from .. import limits, options
from ..errors import CommandError, reported
from . import tables

JSON_VERSION = 1


class Report(NamedTuple):
    setup: dict[str, Any]
    results: list[dict[str, Any]]
    shown: list[RenderableType]
    draw: Callable[[], None] = lambda: None


def run(mode: str, args: argparse.Namespace) -> int:
    with options.settings_of(args), reported(MemoryError):
        report = _MODES[mode](args)
        if args.json:
            document = {"version": JSON_VERSION, "benchmark": mode, **report.setup}
            print(json.dumps({**document, "results": report.results}, indent=2), flush=True)
        else:
            console().print(_heading(report.setup), soft_wrap=True)
            for part in report.shown:
                console().print("", part, sep="\n")
        report.draw()  # last, so that a failure to write costs no figures
    return int(not all(result.get("agrees", True) for result in report.results))


def _setup(*, with_torch: bool = False, **changes: Any) -> dict[str, Any]:
    return {
        "cpu": hardware.cpu_name(),
        "kernel": kernels()[current_settings().kernel],
        "threads": num_threads(),
        "libraries": {peers.OURS: VERSION, **peers.versions(with_torch=with_torch)},
        **changes,
    }


def _heading(setup: dict[str, Any]) -> str:
    kernel = setup["kernel"] and f"{setup['kernel']} kernels"
    threads = setup["threads"] and counted(setup["threads"], "thread")
    libraries = (f"{name} {version}" for name, version in setup["libraries"].items())
    return f"{', '.join(filter(None, [setup['cpu'], kernel, threads]))}\n{', '.join(libraries)}"


def _cases(args: argparse.Namespace) -> Report:
    words = args.cases or cases.GROUPS
    if (args.dtype or args.layout) and all(map(_group_named, words)):
        raise CommandError("--dtype and --layout apply to shapes that you give, not to groups")
    chosen: dict[str, cases.Case] = {}
    for word in words:
        chosen |= {case.name: case for case in _cases_named(word, args)}
        options.require_few(len(chosen))
    return _compared(list(chosen.values()), args, with_torch=True)


def _group_named(word: str) -> str | None:
    return next((group for group in cases.GROUPS if group == word.strip().lower()), None)


def _cases_named(word: str, args: argparse.Namespace) -> list[cases.Case]:
    if group := _group_named(word):
        return cases.cases_in(group)
    if word.isalpha() and not Path(word).exists():
        raise CommandError(f"there is no group {word!r}; there are {', '.join(cases.GROUPS)}")
    return [cases.case_for(shape, "given") for shape in _shapes_to_time([word], args)]


def _shapes_to_time(words: list[str], args: argparse.Namespace) -> list[AnyShape]:
    """All are checked before any time is spent."""
    shapes, memory = options.shapes_in(words, args), limits.usable_memory()
    for shape in shapes:
        try:
            limits.require_fit_to_bench(shape, memory)
        except limits.TooLarge as error:
            raise CommandError(f"cannot time {shape}: {error}") from None
    return shapes


def _without_contractions(shapes: list[AnyShape], mode: str) -> list[Shape]:
    if other := next((x for x in shapes if not isinstance(x, Shape)), None):
        raise CommandError(f"--{mode} needs products, not {other}")
    return [x for x in shapes if isinstance(x, Shape)]


def _transposes(args: argparse.Namespace) -> Report:
    args.layout = args.layout or "TN"
    shapes = options.shapes_in(cases.transposed_sums(), args)
    return _compared([cases.case_for(shape, "sums") for shape in shapes], args, with_torch=False)


def _compared(chosen: list[cases.Case], args: argparse.Namespace, *, with_torch: bool) -> Report:
    picture = None if args.plot is None else _picture_path(args.plot)
    setup = _setup(with_torch=with_torch)
    with peers.limited_to(num_threads(), with_torch=with_torch):
        results = [
            compare(case, USUAL_EFFORT, with_torch=with_torch)
            for case in track(chosen, lambda case: case.name)
        ]

    def draw() -> None:
        if picture:
            with peers.limited_to(num_threads(), with_torch=with_torch):
                rates = scaling.measure(USUAL_EFFORT, track, with_torch=with_torch)
            content = plot.draw(results, rates, _heading(setup), picture.suffix[1:].lower())
            with reported(OSError):
                write_whole(picture, content)

    return Report(setup, [x.as_json() for x in results], tables.comparison(results), draw)


def _picture_path(typed: str) -> Path:
    """Checked before any time is spent."""
    path = Path(typed)
    if path.suffix[1:].lower() not in plot.FORMATS:
        raise CommandError(f"--plot needs a name ending in .png, .svg or .pdf, not {typed!r}")
    if not importlib.util.find_spec("matplotlib"):
        raise CommandError("--plot needs matplotlib: pip install 'gemmsmith[plot]'")
    with reported(OSError):
        require_writable(path)
    return path


def _random(args: argparse.Namespace) -> Report:
    options.require_few(args.random)
    with reported(ValueError):
        dtype = parse_dtype(args.dtype).name if args.dtype else None
    setup = _setup(seed=args.seed or 0)
    with peers.limited_to(num_threads(), with_torch=False):
        chosen = random_problems.cases(args.random, setup["seed"], dtype)
        results = random_problems.run(chosen, USUAL_EFFORT, track)
    return Report(setup, [x.as_json() for x in results], tables.worst_of(results))


def _families(args: argparse.Namespace) -> Report:
    dtypes = [""] if args.dtype else families.DTYPES
    words = args.cases or [f"{x} {families.SIZE}" for x in dtypes]
    shapes = _without_contractions(_shapes_to_time(words, args), "families")
    for shape in shapes:
        if shape.function != "matmul" or shape.dtype not in random_problems.BLAS_DTYPES:
            names = ", ".join(random_problems.BLAS_DTYPES)
            raise CommandError(f"--families needs products of {names}, not {shape}")
    chosen = [x for x in runnable_families() if args.kernel in (None, x.name)]
    pairs = track(list(itertools.product(chosen, shapes)), lambda x: f"{x[0].name}: {x[1]}")
    shares = list(itertools.starmap(families.measure, pairs))
    return Report(
        _setup(kernel=None, threads=1), [x.as_json() for x in shares], tables.shares(shares)
    )


def _sweep(args: argparse.Namespace) -> Report:
    lines = list(_lines(args))
    with peers.limited_to(1, with_torch=False):
        swept = {line: sweep.run(line) for line in track(lines, str)}
    results = [
        {"axes": line.axes, "end": str(line.end), **point.as_json()}
        for line, points in swept.items()
        for point in points
    ]
    return Report(_setup(threads=None), results, tables.sweeps(swept))


def _lines(args: argparse.Namespace) -> Iterator[sweep.Line]:
    if args.cases:
        with reported(ValueError):
            for shape in _without_contractions(_shapes_to_time(args.cases, args), "sweep"):
                yield from sweep.lines_to(shape)
        return
    for axes, sizes, layout in sweep.USUAL_LINES:
        with reported(ValueError):
            end = parse(sizes, dtype=args.dtype, layout=args.layout or layout)
        yield sweep.Line(axes, end)


def _startup(_args: argparse.Namespace) -> Report:
    costs = [startup.MEASUREMENTS[name]() for name in track(list(startup.MEASUREMENTS), str)]
    return Report(_setup(), [x.as_json() for x in costs], tables.costs(costs))


def _sharing(_args: argparse.Namespace) -> Report:
    turns = [
        x
        for other in track(sharing.installed(), str)
        for x in sharing.measure(other, num_threads())
    ]
    return Report(_setup(), [x.as_json() for x in turns], tables.turns(turns))


_MODES = {
    "cases": _cases,
    "transposes": _transposes,
    "random": _random,
    "families": _families,
    "sweep": _sweep,
    "startup": _startup,
    "sharing": _sharing,
}
