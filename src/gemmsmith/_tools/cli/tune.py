"""`gemmsmith tune`"""

import argparse
import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator

from ..._api.plans.binding import bind
from ..._api.plans.contraction import CONTRACTIONS, Bound
from ..._api.tuning import contraction_search
from ..._api.tuning.race import Budget
from ..._api.tuning.search import NothingToTune, OutOfTime, keep, require_tunable, search
from ..._api.tuning.tune import SECONDS_EACH
from ..._core import tuning_file
from ..._core.call import Arguments
from ..._interop.operands import on_host
from ..samples import hollow_call
from ..shapes import AnyShape
from ..terminal import Subparsers, console, counted, duration, progress_bar, table
from . import limits, options
from .errors import CommandError, reported

# A result serves only its own shape, so these are round sizes, which programs tend to pick.
_USUAL_SIZES = (128, 256, 512, 1000, 1024, 2048)
# Among very many shapes, an equal share would be too short for any. The first are served instead.
_MIN_SHARE_SECONDS = 1.0
# Reading stops at this share of the budget, but never within the first few shapes.
_READING_SHARE, _ALWAYS_READ = 0.25, 1000
_MAX_SKIPPED_ROWS = 100
_SKIPPED = "skipped: "

Rows = dict[AnyShape, list[str]]  # the cells of the table


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "tune",
        help="time the ways to run shapes, and save the best",
        epilog="Shapes share the budget equally. Where a share would be under a second, the first "
        "shapes get a second each and the rest are skipped. So is a shape whose share is too short "
        "for about 25 calls, or whose inputs and result do not fit in memory twice over. After the "
        "first 1000 shapes, reading stops at a quarter of the budget. A call or a compile is never "
        "cut short, so the command can end late.",
    )
    parser.add_argument(
        "shapes",
        nargs="*",
        metavar="SHAPE|FILE",
        help=f"{options.SHAPE_HELP}; or a file with one shape a line (default: float32 and float64 "
        "squares, 128 to 2048)",
    )
    options.add_shape_defaults(parser)
    options.add_settings(parser)
    parser.add_argument(
        "--budget",
        type=options.seconds,
        metavar="SECONDS",
        help=f"time for all the shapes together (default: {SECONDS_EACH:g} for each)",
    )
    parser.set_defaults(handler=_tune)


def _tune(args: argparse.Namespace) -> int:
    dtypes = [""] if args.dtype else ["float64", "float32"]
    usual = [f"{dtype} {size}" for dtype in dtypes for size in _USUAL_SIZES]
    words, started = args.shapes or usual, time.perf_counter()
    with options.settings_of(args):
        shapes, rows, is_all = _screened(words, args, started)
        with reported(tuning_file.UnusableFile, OSError):
            tuning_file.require_writable()  # before any time is spent
        waiting = [shape for shape in shapes if shape not in rows]  # only these share the time
        deadline = started + (args.budget or SECONDS_EACH * len(waiting))
        kept = 0
        try:
            with progress_bar() as bar:
                task = bar.add_task("", total=len(waiting))
                for done, shape in enumerate(waiting):
                    left = deadline - time.perf_counter()
                    share = min(left, max(left / (len(waiting) - done), _MIN_SHARE_SECONDS))
                    with _skipping(shape, rows):
                        if not Budget(share).allows(0):
                            raise OutOfTime
                        bar.update(task, completed=done, description=str(shape), refresh=True)
                        rows[shape], is_saved = _tuned(shape, share, bar.refresh)
                        kept += is_saved
        finally:  # after Ctrl-C too, since each result is saved as it is found
            _print_rows({shape: rows[shape] for shape in shapes if shape in rows})
            if not is_all:
                print(f"Only the first {len(shapes):,} shapes were read; raise --budget")
            print(
                f"Saved {counted(kept, 'result')} in {tuning_file.path()}"
                if kept
                else "Nothing saved."
            )
    return 0


def _screened(
    words: list[str], args: argparse.Namespace, started: float
) -> tuple[list[AnyShape], Rows, bool]:
    """The shapes, a row for each that cannot be tuned, and whether there was time to read all."""
    given: Iterable[AnyShape]
    if args.budget:
        given, end = options.each_shape_in(words, args), started + _READING_SHARE * args.budget
    else:
        given, end = options.shapes_in(words, args, "give fewer, or a --budget"), math.inf
    shapes: list[AnyShape] = []
    rows: Rows = {}
    refusals, memory = [], limits.usable_memory()
    for shape in given:
        if len(shapes) >= _ALWAYS_READ and time.perf_counter() > end:
            return shapes, rows, False
        shapes.append(shape)
        with _skipping(shape, rows):
            try:
                limits.require_fit_to_tune(shape, memory)
            except limits.TooLarge as error:
                refusals.append(f"cannot tune {shape}: {error}")
                raise
            _require_tunable(_arguments(shape))
    if len(refusals) == len(shapes):
        raise CommandError(refusals[0])
    return shapes, rows, True


def _print_rows(rows: Rows) -> None:
    skipped = [shape for shape, cells in rows.items() if cells[0].startswith(_SKIPPED)]
    hidden = set(skipped[_MAX_SKIPPED_ROWS:])
    lines = [[str(shape), *cells] for shape, cells in rows.items() if shape not in hidden]
    console().print(table(["shape", "result", "tried", "time", "gain"], lines, left=2))
    if hidden:
        print(f"and {len(hidden):,} more skipped")


@contextlib.contextmanager
def _skipping(shape: AnyShape, rows: Rows) -> Iterator[None]:
    """One shape that cannot be tuned should not stop the others."""
    try:
        yield
    except OutOfTime:
        rows[shape] = [f"{_SKIPPED}out of time; raise --budget"]
    except (NothingToTune, MemoryError, TypeError, ValueError) as reason:
        rows[shape] = [f"{_SKIPPED}{reason}"]


def _arguments(shape: AnyShape) -> Arguments | Bound:
    function, inputs, out = hollow_call(shape)
    if function in CONTRACTIONS:
        return Bound.of(function, *inputs, out=out)
    return on_host(bind(function, *inputs, out=out))


def _require_tunable(arguments: Arguments | Bound) -> None:
    if isinstance(arguments, Bound):
        contraction_search.require_tunable(arguments)
    else:
        require_tunable(arguments)


def _tuned(shape: AnyShape, seconds: float, on_step: Callable[[], None]) -> tuple[list[str], bool]:
    """The shape's cells in the table, and whether a result was saved."""
    arguments, budget = _arguments(shape), Budget(seconds)
    if isinstance(arguments, Bound):
        outcome = contraction_search.search(arguments, budget, on_step)
    else:
        outcome = search(arguments, budget, on_step)
    if not outcome.verdict.is_decided:
        raise OutOfTime
    with reported(tuning_file.UnusableFile, OSError):
        keep(outcome)
    algorithm, variant = outcome.winner
    name = f"{algorithm} ({variant})" if variant else algorithm
    cells = [
        name if outcome.choice else f"kept {name}",
        f"{outcome.verdict.timed}/{outcome.offered}",
        duration(outcome.verdict.seconds),
        f"{outcome.verdict.speedup - 1:.0%}" if outcome.choice else "",
    ]
    return cells, outcome.choice is not None
