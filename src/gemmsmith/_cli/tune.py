"""`gemmsmith tune`"""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterator

from .._call import Arguments
from .._foreign import on_host
from .._plan import bind
from .._samples import sample
from .._shapes import Shape
from .._tuning import saved
from .._tuning.race import Budget
from .._tuning.search import NothingToTune, keep, require_tunable, search
from .._tuning.tune import SECONDS_EACH
from . import options
from .errors import reported
from .terminal import Subparsers, console, counted, duration, progress_bar, table

# A result serves only its own shape, so these are round sizes, which programs tend to pick.
_USUAL_SIZES = (128, 256, 512, 1000, 1024, 2048)


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("tune", help="time the ways to run shapes, and save the best")
    parser.add_argument(
        "shapes",
        nargs="*",
        metavar="SHAPE|FILE",
        help=f"{options.SHAPE_HELP}; or a file with one shape a line (default: common squares)",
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
    shapes = options.shapes_in(args.shapes or usual, args)
    with reported(saved.UnusableFile, OSError):
        saved.require_writable()  # before any time is spent
    rows: dict[Shape, list[str]] = {}
    kept = 0
    try:
        with options.settings_of(args), progress_bar() as bar:
            for shape in shapes:
                with _skipping(shape, rows):
                    require_tunable(_arguments(shape))
            waiting = [shape for shape in shapes if shape not in rows]  # only these share the time
            deadline = time.perf_counter() + (args.budget or SECONDS_EACH * len(waiting))
            task = bar.add_task("", total=len(waiting))
            for done, shape in enumerate(waiting):
                bar.update(task, completed=done, description=str(shape), refresh=True)
                share = (deadline - time.perf_counter()) / (len(waiting) - done)
                with _skipping(shape, rows):
                    rows[shape], is_saved = _tuned(shape, share, bar.refresh)
                    kept += is_saved
    finally:  # after Ctrl-C too, since each result is saved as it is found
        lines = [[str(shape), *rows[shape]] for shape in shapes if shape in rows]
        console().print(table(["shape", "result", "tried", "time", "gain"], lines, left=2))
        print(f"Saved {counted(kept, 'result')} in {saved.path()}" if kept else "Nothing saved.")
    return 0


@contextlib.contextmanager
def _skipping(shape: Shape, rows: dict[Shape, list[str]]) -> Iterator[None]:
    """One shape that cannot be tuned should not stop the others."""
    try:
        yield
    except (NothingToTune, MemoryError, TypeError, ValueError) as reason:
        rows[shape] = [f"skipped: {reason}"]


def _arguments(shape: Shape) -> Arguments:
    function, inputs, out = sample(shape, is_hollow=True)
    return on_host(bind(function, *inputs, out=out))


def _tuned(shape: Shape, seconds: float, on_step: Callable[[], None]) -> tuple[list[str], bool]:
    """The shape's cells in the table, and whether a result was saved."""
    outcome = search(_arguments(shape), Budget(seconds), on_step) if seconds > 0 else None
    if not outcome or not outcome.verdict.is_decided:
        raise NothingToTune("out of time; raise --budget")
    with reported(saved.UnusableFile, OSError):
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
