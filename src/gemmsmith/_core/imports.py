"""Modules that are imported only once a call needs them, so that a program starts quickly."""

import contextlib
import functools
import importlib
import os
import sys
from _thread import RLock
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any

from .. import _runtime
from . import fingerprint
from .files import read_if_possible
from .stack import can_move, on_own_thread

# All that a call on the CPU may ask `late_import` for.
LATE_MODULES = (
    "gemmsmith._accelerate.notations",
    "gemmsmith._accelerate.planning",
    "gemmsmith._accelerate.tall.for_numpy",
    "gemmsmith._accelerate.tall.for_scipy",
    "gemmsmith._api.contractions",
    "gemmsmith._api.overlap",
    "gemmsmith._api.payback",
    "gemmsmith._api.plans",
    "gemmsmith._api.programs",
    "gemmsmith._api.recall",
    "gemmsmith._api.routing",
    "gemmsmith._api.search",
    "gemmsmith._api.tuning.tune",
    "gemmsmith._cpu.jit.compiler",
    "gemmsmith._cpu.machine.teams",
    "gemmsmith._interop.packed",
    "gemmsmith._interop.views",
    "json",
    "llvmlite.binding",
    "llvmlite",
    "opt_einsum.paths",
    "platformdirs",
    "random",
    "subprocess",
    "threadpoolctl",
)

# Around each late import. `gemmsmith run` sets one that keeps the program's modules and ours apart.
guard: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext

# Held for each late import and each call of LLVM. A fork waits for it, or the child would wait for
# ever for a half-imported module or for llvmlite's own lock. A late module cannot register such a
# lock itself: a fork that is waiting for its import would release the lock without having taken it.
fork_lock = RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=fork_lock.acquire,
        after_in_parent=fork_lock.release,
        after_in_child=fork_lock.release,
    )


@functools.cache
@on_own_thread
def late_import(name: str) -> Any:
    """Kept, since `gemmsmith run` may later give the name to a module of the program's.

    The import system swallows an OSError here and there, which on the caller's thread could be a
    signal handler's TimeoutError.
    """
    assert name in LATE_MODULES
    if sys.meta_path is None:
        raise ImportError(
            "gemmsmith cannot plan a new kind of call while Python shuts down; "
            "make the call earlier, or from an atexit handler"
        )
    is_new_part = name.startswith("gemmsmith.") and name not in sys.modules
    if is_new_part and not fingerprint.is_same_runtime():
        raise ImportError("gemmsmith was reinstalled after this process imported it; restart it")
    if name not in sys.modules:
        _runtime.require_address_space(16)
    with fork_lock, guard():
        module = importlib.import_module(name)
    if is_new_part and "gemmsmith._cpu.jit.compiler" in sys.modules:
        fingerprint.of_stamps.cache_clear()  # it may have come from files edited since
    return module


def can_import() -> bool:
    """Whether a further part of gemmsmith can be had just now."""
    return can_move() and fingerprint.is_same_runtime()


def late_function(module: str, name: str) -> Callable[..., Any]:
    """Stands for a function, whose module it imports when first called."""
    return lambda *args: getattr(late_import(module), name)(*args)


@functools.cache
@on_own_thread
def version_stamp(package: str) -> str:
    """Changes with the version of llvmlite or opt_einsum, and imports neither."""
    spec = getattr(sys.modules.get(package), "__spec__", None) or PathFinder.find_spec(package)
    folders = (spec and spec.submodule_search_locations) or ()
    return repr([read_if_possible(os.path.join(x, "_version.py")) for x in folders])
