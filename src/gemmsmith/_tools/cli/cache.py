"""`gemmsmith cache clear`"""

import argparse

from ..._core import disk_cache
from ..terminal import Subparsers, counted
from .errors import reported


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("cache", help="manage the compiled kernels on disk")
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    clear = actions.add_parser("clear", help="remove kernels and programs; tuning results stay")
    clear.set_defaults(handler=_clear)


def _clear(_args: argparse.Namespace) -> int:
    with reported(OSError):
        disk_cache.PROGRAMS.trim(0)
        removed = disk_cache.KERNELS.trim(0)
    print(f"Removed {counted(removed, 'kernel')} from {disk_cache.KERNELS.folder()}")
    return 0
