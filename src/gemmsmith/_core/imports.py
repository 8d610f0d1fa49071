"""Modules that are imported only once a call needs them."""

import functools
import importlib
from typing import Any

from .stack import on_own_thread

# All that a call on the CPU may ask `late_import` for.
LATE_MODULES = (
    "json",
    "llvmlite.binding",
    "llvmlite",
    "opt_einsum.paths",
    "platformdirs",
    "random",
    "subprocess",
)


@functools.cache
@on_own_thread
def late_import(name: str) -> Any:
    """Kept, since `gemmsmith run` may later give the name to a module of the program's.

    The import system swallows an OSError here and there, which on the caller's thread could be a
    signal handler's TimeoutError.
    """
    assert name in LATE_MODULES
    return importlib.import_module(name)
