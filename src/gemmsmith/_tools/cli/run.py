"""`gemmsmith run`"""

import argparse
import atexit
import contextlib
from typing import TYPE_CHECKING

from ... import _runtime
from ..._accelerate.switch import accelerate
from ..._api.options import set_default_accuracy
from .. import child_startup
from ..script_runner import ProgramNotFound, run_program
from .accuracy import add_accuracy
from .errors import CommandError

if TYPE_CHECKING:
    from ..terminal import Subparsers

_OPTIONS_WITH_VALUES = "--save-shapes", "--accuracy"


def add_parser(subparsers: "Subparsers") -> None:
    parser = subparsers.add_parser(
        "run",
        help="run a Python program with NumPy's products on gemmsmith",
        usage="%(prog)s [OPTION ...] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]",
        description="Runs a program, and the Python processes that it starts, inside "
        "gs.accelerate(). What follows its name is passed to it.",
        allow_abbrev=False,
    )
    kinds = parser.add_mutually_exclusive_group()
    for flag, kind, what in ("-m", "module", "a module by name"), ("-c", "code", "this code"):
        kinds.add_argument(flag, dest="kind", action="store_const", const=kind, help=f"run {what}")
    parser.add_argument(
        "--report",
        action="store_true",
        help="end with an estimate of the time saved, and the calls taken and left",
    )
    parser.add_argument(
        "--save-shapes", metavar="FILE", help="write the products' shapes, for gemmsmith tune"
    )
    add_accuracy(parser)
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(handler=_run)


def with_code_set_apart(words: list[str]) -> list[str]:
    """As for `python`, code may be joined to its -c or begin with a dash, which argparse bars."""
    place = 0
    while place < len(words) and (word := words[place]).startswith("-") and word != "--":
        if word.startswith("-c"):
            joined = [word[2:]] if word[2:] else []
            return [*words[:place], "-c", "--", *joined, *words[place + 1 :]]
        place += 1 + (word in _OPTIONS_WITH_VALUES)
    return words


def _run(args: argparse.Namespace) -> int:
    words = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not words:
        raise CommandError("name a script, or a module after -m, or give code after -c")
    if args.accuracy:
        set_default_accuracy(args.accuracy)

    with contextlib.ExitStack() as stack:
        stack.enter_context(accelerate())
        if args.report or args.save_shapes is not None:
            startup = _runtime.seconds_since_load()
            from .run_endings import recorded

            stack.enter_context(recorded(args.report, args.save_shapes, startup))
        ending = stack.pop_all()
    # Closed at exit, after the program's own threads and exit handlers have finished.
    atexit.register(ending.close)
    child_startup.reach_children()
    try:
        return run_program(words[0], words[1:], args.kind or "path")
    except ProgramNotFound as error:
        atexit.unregister(ending.close)
        with ending:  # which the error cuts short, so nothing is reported
            raise CommandError(str(error)) from None
