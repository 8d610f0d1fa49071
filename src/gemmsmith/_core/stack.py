"""Moves work off the caller's stack, which may be as small as 32 KiB."""

import _imp
import contextvars
import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

from .. import _runtime

_P = ParamSpec("_P")
_Result = TypeVar("_Result")

DEPENDENCIES = "filelock", "llvmlite", "opt_einsum", "platformdirs", "rich", "threadpoolctl"
has_imported_ahead = False  # set by `gemmsmith run`, once no call will need another import

if sys.platform != "win32":
    os.register_at_fork(after_in_child=_runtime.forget_errands)


def on_own_thread(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """The caller waits while a new thread runs it: with a large stack, and with no signal handlers
    or garbage collection."""
    return _moved_if(can_move, function)


def can_move() -> bool:
    """No other thread can run Python while the interpreter ends, import anything while this one
    is inside an import hook's `find_spec`, or import a module that this one is still running."""
    return not (sys.is_finalizing() or _holds_import_lock() or _is_importing_what_we_may())


def _is_importing_what_we_may() -> bool:
    """A signal handler or a finalizer can multiply in the middle of any import."""
    frame: FrameType | None = None if has_imported_ahead else sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            name = str(frame.f_globals.get("__name__"))
            package = name.partition(".")[0]
            is_library = package in sys.stdlib_module_names or package in DEPENDENCIES
            if is_library or name.startswith("gemmsmith._"):
                return True
        frame = frame.f_back
    return False


def _holds_import_lock() -> bool:
    if not _imp.lock_held():  # by any thread
        return False
    try:
        _imp.acquire_lock()  # so wait for any other
    finally:
        _imp.release_lock()
    return _imp.lock_held()


def with_roomy_stack(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """As `on_own_thread`, but only for callers whose stack is small."""
    return _moved_if(_runtime.has_small_stack, function)


@functools.cache
def rehearse_moving() -> None:
    """The first moves take more stack, while the C library looks up its own symbols."""
    for _ in range(2):  # a new stack, then a reused one
        on_own_thread(_runtime.has_small_stack)()


def _moved_if(
    must_move: Callable[[], bool], function: Callable[_P, _Result]
) -> Callable[_P, _Result]:
    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        if not must_move():
            return function(*args, **kwargs)
        work = functools.partial(contextvars.copy_context().run, function, *args, **kwargs)
        return _runtime.call_on_own_thread(work)

    return call
