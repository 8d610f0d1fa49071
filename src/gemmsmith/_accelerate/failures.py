"""Tells a failure to plan, which NumPy makes good, from an exception raised into the thread."""

import contextvars
import functools
import sys
from collections.abc import Callable
from typing import TypeVar

from .. import _runtime
from .._core.stack import can_move

_Result = TypeVar("_Result")


def result_or_none(work: Callable[[], _Result]) -> _Result | None:
    """A timeout may be of any type, so nothing is caught here: the work is done on another thread,
    where neither a signal handler nor the program's other threads can raise anything."""
    if not can_move():
        return None
    outcome = _runtime.attempt_on_own_thread(
        functools.partial(contextvars.copy_context().run, work)
    )
    if not isinstance(outcome, Exception):
        return outcome
    # Nobody is listening unless the program has imported the standard module of that name.
    if get_logger := getattr(sys.modules.get("logging"), "getLogger", None):
        get_logger("gemmsmith").info("NumPy runs what failed to plan", exc_info=outcome)
    return None
