"""`gemmsmith tune`"""

import argparse
import time
from collections.abc import Callable

from .._foreign import on_host
from .._plan import bind
from .._samples import sample
from .._shapes import Shape
from .._tuning import saved
from .._tuning.race import Budget
from .._tuning.search import NothingToTune, Outcome, keep, search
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
    deadline = time.perf_counter() + (args.budget or SECONDS_EACH * len(shapes))
    rows, kept = [], 0
    try:
        with options.settings_of(args), progress_bar() as bar:
            task = bar.add_task("", total=len(shapes))
            for done, shape in enumerate(shapes):
                bar.update(task, completed=done, description=str(shape), refresh=True)
                share = (deadline - time.perf_counter()) / (len(shapes) - done)
                try:
                    outcome = _search(shape, share, bar.refresh)
                except NothingToTune as reason:
                    rows.append([str(shape), f"skipped: {reason}"])
                    continue
                with reported(saved.UnusableFile, OSError):
                    keep(outcome)
                kept += outcome.choice is not None
                rows.append([str(shape), *_cells(outcome)])
    finally:  # after Ctrl-C too, since each result is saved as it is found
        console().print(table(["shape", "result", "tried", "time", "gain"], rows, left=2))
        print(f"Saved {counted(kept, 'result')} in {saved.path()}" if kept else "Nothing saved.")
    return 0


def _search(shape: Shape, seconds: float, on_step: Callable[[], None]) -> Outcome:
    if seconds <= 0:
        raise NothingToTune("out of time; raise --budget")
    try:
        function, inputs, out = sample(shape, is_hollow=True)
        return search(on_host(bind(function, *inputs, out=out)), Budget(seconds), on_step)
    except (MemoryError, TypeError, ValueError) as error:
        raise NothingToTune(error) from error


def _cells(outcome: Outcome) -> list[str]:
    verdict = outcome.verdict
    if not verdict.is_decided:
        return ["skipped: out of time; raise --budget"]
    name = " ".join(outcome.winner).strip()
    return [
        name if outcome.choice else f"kept {name}",
        f"{verdict.timed}/{outcome.offered}",
        duration(verdict.seconds),
        f"{verdict.speedup - 1:.0%}" if outcome.choice else "",
    ]
