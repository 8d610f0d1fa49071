"""`gemmsmith cache clear`"""

import argparse

from ..._core import disk_cache
from ..terminal import Subparsers, counted
from .errors import reported


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("cache", help="manage the compiled kernels on disk")
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    clear = actions.add_parser("clear", help="remove compiled kernels; tuning results stay")
    clear.set_defaults(handler=_clear)


def _clear(_args: argparse.Namespace) -> int:
    with reported(OSError):
        removed = disk_cache.trim(0)
    print(f"Removed {counted(removed, 'kernel')} from {disk_cache.kernel_folder()}")
    return 0
