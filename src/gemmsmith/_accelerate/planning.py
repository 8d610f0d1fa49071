"""Plans one of NumPy's calls, or leaves it to NumPy."""

import functools
import signal
import traceback
from typing import Any

import numpy as np

from .. import _runtime
from .._api.by_numpy import run_by_numpy
from .._api.cpu_programs import candidates_for
from .._core.call import FROM_NUMPY, Arguments, Call, Function
from .._core.lowering import lower
from .._core.stack import with_roomy_stack
from .._cpu.planning import saved
from .._cpu.planning.request import handed_to
from .gain import BULKY, count_as_planned, expects_gain, is_one_too_many


def read_call(description: tuple[Any, ...]) -> Call:
    call = Call.from_runtime(description)
    return call._replace(aliases=call.aliases & ~(FROM_NUMPY | BULKY))


@with_roomy_stack
def plan_or_decline(description: tuple[Any, ...], is_hot: bool | None) -> _runtime.Program:
    _, arrays, *_, aliases, _, _, is_small = description
    (dtype, a, *_), (_, b, *_) = arrays[:2]
    try:
        if is_small:
            # These gain by their short way in, and share one plan among all their sizes.
            if not aliases & BULKY or expects_gain(arrays):
                return candidates_for(read_call(description), is_hot)[0].build()
        elif not is_one_too_many(a, b, dtype) and expects_gain(arrays):
            tuning = frozenset(saved.choices().items())
            program = _planned(read_call(description), bool(is_hot), tuning)
            count_as_planned(a, b, dtype)
            return program
    except Exception as error:
        # Otherwise NumPy gives the answer, or its own error for a wrong call.
        if _came_from_signal_handler(error):
            raise
        if _is_well_formed(description):
            import logging

            logging.getLogger("gemmsmith").info("NumPy runs what failed to plan", exc_info=True)
    return _declined()


def _is_well_formed(description: tuple[Any, ...]) -> bool:
    try:
        lower(read_call(description))
    except (TypeError, ValueError):
        return False
    return True


@functools.lru_cache(maxsize=1024)
def _planned(call: Call, is_hot: bool, _tuning: object) -> _runtime.Program:
    """Kept here too: a cycle of many shapes would push each out of the context's cache in turn."""
    return candidates_for(call, is_hot)[0].build()


@functools.cache
def _declined() -> _runtime.Program:
    """Any program with a fallback tells the runtime to go on into NumPy."""
    one = np.ones(1)
    problem = lower(Call.of(Arguments(Function.MATMUL, one, one)))
    return handed_to(functools.partial(run_by_numpy, problem), problem, "numpy", "").build()


def _came_from_signal_handler(error: Exception) -> bool:
    handlers = {getattr(signal.getsignal(x), "__code__", None) for x in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
