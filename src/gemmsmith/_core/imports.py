"""Modules that are imported only once a call needs them."""

import functools
import importlib
import os
import sys
import threading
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

# A fork waits for it: a child would otherwise wait for ever for a module that was half imported.
_lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
@on_own_thread
def late_import(name: str) -> Any:
    """Kept, since `gemmsmith run` may later give the name to a module of the program's.

    The import system swallows an OSError here and there, which on the caller's thread could be a
    signal handler's TimeoutError.
    """
    assert name in LATE_MODULES
    with _lock:
        return importlib.import_module(name)
