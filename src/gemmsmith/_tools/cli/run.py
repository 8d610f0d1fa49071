"""`gemmsmith run`"""

import argparse
import atexit
import contextlib
import os
import sys
from pathlib import Path

from ... import _runtime
from ..._accelerate import accelerate
from ..._cpu.jit import compiler
from .. import shapes
from ..recording import Recording, Tally
from ..script_runner import ProgramNotFound, run_program
from ..terminal import Subparsers, console, counted, duration, table
from .errors import CommandError

_MOST_ROWS = 30


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "run",
        help="run a Python program with NumPy's @ on gemmsmith",
        usage="%(prog)s [--report] [--save-shapes FILE] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a program inside gs.accelerate(). What follows its name is passed to it.",
        allow_abbrev=False,
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module by name")
    parser.add_argument(
        "--report", action="store_true", help="end with the program's products, by time spent"
    )
    parser.add_argument(
        "--save-shapes", metavar="FILE", help="write the products' shapes, for gemmsmith tune"
    )
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(handler=_run)


def _run(args: argparse.Namespace) -> int:
    words = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not words:
        raise CommandError("name a script, or a module after -m")
    shapes_path = None if args.save_shapes is None else _writable_path(args.save_shapes)

    # Closed at exit, after the program's own threads and exit handlers have finished.
    ending = contextlib.ExitStack()
    atexit.register(ending.close)
    if args.report or shapes_path:
        recording = Recording()
        ending.callback(_finish, recording, args.report, shapes_path, os.getpid())
        ending.callback(_runtime.swap_recorder, _runtime.swap_recorder(recording))
    ending.enter_context(accelerate())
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


def _finish(recording: Recording, reports: bool, shapes_path: Path | None, process: int) -> None:
    if os.getpid() != process:  # a forked child
        return
    with contextlib.suppress(AttributeError, OSError, ValueError):  # the program may have closed it
        sys.stdout.flush()
    products = recording.products()
    if shapes_path:
        _save(shapes_path, products)
    if reports:
        _report(products)


def _save(path: Path, products: list[Tally]) -> None:
    found = dict.fromkeys(x.shape for x in products if 0 not in x.shape.a + x.shape.b)
    try:
        shapes.save(path, found)
    except OSError as error:
        message = f"gemmsmith run: error: cannot save these shapes: {error}"
        print(message, *found, sep="\n", file=sys.stderr)


def _report(products: list[Tally]) -> None:
    errors = console(stderr=True)
    if not products:
        errors.print("gemmsmith: the program made no product with @ or np.matmul", soft_wrap=True)
        return
    calls, seconds = sum(x.calls for x in products), sum(x.seconds for x in products)
    ours = sum(x.calls for x in products if x.was_ours)
    errors.print(
        f"gemmsmith ran {ours:,} of {calls:,} product{'s' * (calls != 1)}, "
        f"which took {duration(seconds)} in all"
    )
    columns = ("shape", "dtype", "layout", "algorithm", "calls", "time")
    errors.print(table(columns, map(_row, products[:_MOST_ROWS]), left=4))
    if rest := products[_MOST_ROWS:]:
        errors.print(f"and {len(rest):,} more, which took {duration(sum(x.seconds for x in rest))}")
    if compiler.statistics.compiled:
        kernels = counted(compiler.statistics.compiled, "kernel")
        errors.print(
            f"compiling {kernels} took {duration(compiler.statistics.compile_seconds)} more"
        )


def _row(product: Tally) -> tuple[str, ...]:
    return (
        " @ ".join(shapes.spelled(x.shape) for x in product.inputs),
        ", ".join(dict.fromkeys(x.dtype.name for x in product.inputs)),
        product.layout,
        product.algorithm,
        f"{product.calls:,}",
        duration(product.seconds),
    )
