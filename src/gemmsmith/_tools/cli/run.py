"""`gemmsmith run`"""

import argparse
import atexit
import contextlib
import os
import sys
from pathlib import Path

from ..._accelerate.switch import accelerate
from ..._api.options import set_default_accuracy
from ..._cpu.jit import compiler
from .. import child_startup, our_modules, shapes
from ..recording import Recording, Tally, recording
from ..script_runner import ProgramNotFound, run_program
from ..terminal import Subparsers, console, counted, duration, table
from .errors import CommandError
from .options import add_accuracy

_MAX_ROWS = 30


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "run",
        help="run a Python program with NumPy's products on gemmsmith",
        usage="%(prog)s [OPTION ...] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a program, and the Python processes that it starts, inside "
        "gs.accelerate(). What follows its name is passed to it.",
        allow_abbrev=False,
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module by name")
    parser.add_argument(
        "--report", action="store_true", help="end with the program's products, by time spent"
    )
    parser.add_argument(
        "--save-shapes", metavar="FILE", help="write the products' shapes, for gemmsmith tune"
    )
    add_accuracy(parser)
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(handler=_run)


def _run(args: argparse.Namespace) -> int:
    words = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not words:
        raise CommandError("name a script, or a module after -m")
    shapes_path = None if args.save_shapes is None else _writable_path(args.save_shapes)

    if args.accuracy:
        set_default_accuracy(args.accuracy)

    our_modules.import_ahead()
    # Closed at exit, after the program's own threads and exit handlers have finished.
    ending = contextlib.ExitStack()
    atexit.register(ending.close)
    if args.report or shapes_path:
        recorder = ending.enter_context(recording())
        finish = our_modules.Snapshot().restored()(_finish)
        ending.callback(finish, recorder, args.report, shapes_path, os.getpid())
    ending.enter_context(accelerate())
    child_startup.reach_children()
    try:
        return run_program(words[0], words[1:], is_module=args.is_module)
    except ProgramNotFound as error:
        atexit.unregister(ending.close)
        raise CommandError(str(error)) from None


def _writable_path(typed: str) -> Path:
    """Checked before the program has spent its time, and absolute in case it changes folder."""
    path = Path(typed).absolute()
    with contextlib.suppress(OSError):
        if path.is_char_device() or path.is_fifo():
            return path
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise CommandError(f"cannot save shapes to {typed}: it is a folder")
    if not os.path.isdir(folder):
        raise CommandError(f"cannot save shapes to {typed}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise CommandError(f"cannot save shapes to {typed}: {folder} is not writable")
    if os.path.isfile(path):
        # Guards `--save-shapes script.py argument`, typed by one who took it for a plain switch.
        try:
            shapes.load(path)
        except (OSError, ValueError):
            raise CommandError(f"{typed} is not a file of shapes, so it is not replaced") from None
    return path


def _finish(recorder: Recording, reports: bool, shapes_path: Path | None, process: int) -> None:
    if os.getpid() != process:  # a forked child
        return
    with contextlib.suppress(AttributeError, OSError, ValueError):  # the program may have closed it
        sys.stdout.flush()
    tallies = recorder.tallies()
    if shapes_path:
        _save(shapes_path, tallies)
    if reports:
        _report(tallies)


def _save(path: Path, tallies: list[Tally]) -> None:
    found = dict.fromkeys(shape for x in tallies if (shape := x.shape))
    try:
        shapes.save(path, found)
    except OSError as error:
        message = f"gemmsmith run: error: cannot save these shapes: {error}"
        print(message, *found, sep="\n", file=sys.stderr)


def _report(tallies: list[Tally]) -> None:
    errors = console(stderr=True)
    if not tallies:
        errors.print("gemmsmith: the program made no product with NumPy", soft_wrap=True)
        return
    calls, seconds = sum(x.calls for x in tallies), sum(x.seconds for x in tallies)
    ours = sum(x.calls for x in tallies if x.was_ours)
    errors.print(
        f"gemmsmith ran {ours:,} of {calls:,} call{'s' * (calls != 1)}, "
        f"which took {duration(seconds)} in all"
    )
    shown, rest = tallies[:_MAX_ROWS], tallies[_MAX_ROWS:]
    reasons = list(dict.fromkeys(x.reason for x in tallies if x.reason))
    columns = ("line", "entry", "shape", "dtype", "layout", "algorithm", "calls", "time")
    errors.print(table(columns, (_row(x, reasons) for x in shown), left=6))
    if rest:
        errors.print(f"and {len(rest):,} more, which took {duration(sum(x.seconds for x in rest))}")
    for number, reason in enumerate(reasons, 1):
        left = counted(sum(x.calls for x in tallies if x.reason == reason), "call")
        errors.print(f"({number}) {left} left to NumPy: {reason}", soft_wrap=True)
    if compiler.statistics.compiled:
        kernels = counted(compiler.statistics.compiled, "kernel")
        errors.print(
            f"compiling {kernels} took {duration(compiler.statistics.compile_seconds)} more"
        )


def _row(tally: Tally, reasons: list[str]) -> tuple[str, ...]:
    note = f" ({reasons.index(tally.reason) + 1})" if tally.reason else ""
    return (
        f"{os.path.basename(tally.site.file)}:{tally.site.line}",
        tally.site.entry,
        f" {tally.sign} ".join(shapes.spelled(x.shape) for x in tally.inputs),
        ", ".join(dict.fromkeys(x.dtype.name for x in tally.inputs)),
        tally.layout,
        tally.algorithm + note,
        f"{tally.calls:,}",
        duration(tally.seconds),
    )
