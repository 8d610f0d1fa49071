"""Tells a failure to plan, which NumPy makes good, from an exception raised into the thread."""

import contextvars
import functools
import sys
from collections.abc import Callable

from .. import _runtime
from .._core.stack import can_move


def planned_or_none(plan: Callable[[], _runtime.Program | None]) -> _runtime.Program | None:
    """A timeout may be of any type, so nothing is caught here: the plan is made on another thread,
    where neither a signal handler nor the program's other threads can raise anything."""
    if not can_move():
        return None
    outcome = _runtime.attempt_on_own_thread(
        functools.partial(contextvars.copy_context().run, plan)
    )
    if not isinstance(outcome, Exception):
        return outcome
    # Nobody is listening unless the program has imported the standard module of that name.
    if get_logger := getattr(sys.modules.get("logging"), "getLogger", None):
        get_logger("gemmsmith").info("NumPy runs what failed to plan", exc_info=outcome)
    return None
