"""The `gemmsmith` command.

Each subcommand is a module with `add_parser(subparsers)`, which sets `handler` as a default of its
parser. The handler takes the parsed arguments, returns the exit status, and raises `CommandError`
for a mistake that the user can mend.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from .._version import VERSION
from . import bench, cache, explain, info, run, tune
from .errors import CommandError

_SUBCOMMANDS = (info, explain, bench, run, tune, cache)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gemmsmith", description="Fast matrix products and sums.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"gemmsmith {VERSION}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for subcommand in _SUBCOMMANDS:
        subcommand.add_parser(subparsers)
    args = parser.parse_args(argv)
    try:
        status: int = args.handler(args)
        if args.command != "run":  # the program may have closed it
            sys.stdout.flush()
    except CommandError as error:
        print(f"gemmsmith {args.command}: error: {error}", file=sys.stderr)
        return 2
    except (KeyboardInterrupt, BrokenPipeError) as stop:
        if args.command == "run":  # the traceback says where the user's program was
            raise
        if isinstance(stop, KeyboardInterrupt):
            return 128 + signal.SIGINT
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 128 + signal.SIGPIPE
    return status
