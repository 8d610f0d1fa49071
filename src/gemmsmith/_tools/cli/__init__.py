"""The `gemmsmith` command.

Each subcommand is a module with `add_parser(subparsers)`, which sets `handler` as a default of its
parser. The handler takes the parsed arguments, returns the exit status, and raises `CommandError`
for a mistake that the user can mend.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from ..._version import VERSION
from . import run
from .errors import CommandError

_SUBCOMMANDS = "info", "explain", "bench", "run", "tune", "cache"
_SIGINT, _SIGPIPE = 2, 13  # Windows has no name for the second


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gemmsmith", description="Fast matrix products and sums.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"gemmsmith {VERSION}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    words = list(sys.argv[1:] if argv is None else argv)
    # A program's start must not wait for what the other subcommands import.
    is_run = words[:1] == ["run"]
    for name in ["run"] if is_run else _SUBCOMMANDS:
        importlib.import_module(f".{name}", __name__).add_parser(subparsers)
    args = parser.parse_args(["run", *run.with_code_set_apart(words[1:])] if is_run else words)
    try:
        # The user's program owns its output, and its traceback says where it was stopped.
        status: int = args.handler(args) if args.command == "run" else _stopping_quietly(args)
    except CommandError as error:
        print(f"gemmsmith {args.command}: error: {error}", file=sys.stderr)
        return 2
    return status


def _stopping_quietly(args: argparse.Namespace) -> int:
    try:
        status: int = args.handler(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + _SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 128 + _SIGPIPE
    return status
