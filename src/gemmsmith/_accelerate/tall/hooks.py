"""Puts the stand-ins in the way of NumPy's and SciPy's functions.

SciPy's are Python functions, so their code is exchanged, which reaches names that were imported
earlier. gemmsmith never imports SciPy: it waits for the program to.
"""

import contextvars
import inspect
import os
import sys
import types
import warnings
from _thread import RLock
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import _runtime
from ..._core.import_watch import ImportWatch
from ..._core.imports import late_import
from ..exchanging import code_calling, copy_of
from ..failures import result_or_none

_SCIPY = "scipy.linalg"
_MIN_SIZE = 8192  # smaller matrices are not even looked at. `TallTuning` has the real bounds
# By name, each with the place of the operand that must be long.
_OF_SCIPY = {"qr": 0, "svd": 0, "lstsq": 0, "solve_triangular": 1, "cho_solve": 1}


class _StandIn:
    """Runs ours for a call that fits its signature. Gives None if theirs is to run."""

    def __init__(self, ours: Callable[..., Any], theirs: Callable[..., Any]) -> None:
        self._ours, self.theirs = ours, theirs
        self._names = list(inspect.signature(ours).parameters)[1:]
        self._needed = set(self._names[: len(self._names) - len(ours.__defaults__ or ())])
        self.fits = self._names == list(inspect.signature(theirs).parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = [*self._names[: len(args)], *kwargs]
        if len(args) + len(kwargs) != len({*given} & {*self._names}) or self._needed - {*given}:
            return None
        # A timeout can skip the end of a `with`, which would leave the program's errors ignored.
        context = contextvars.copy_context()
        context.run(np.seterr, all="ignore")
        return context.run(self._ours, self.theirs, *args, **kwargs)


class _LateStandIn:
    """For one of NumPy's functions. Ours is imported when the first long matrix comes."""

    def __init__(self, name: str, theirs: Callable[..., Any]) -> None:
        self._name, self.theirs = name, theirs
        self._stand_in: _StandIn | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._stand_in:
            self._stand_in = result_or_none(self._imported)
            if self._stand_in and not self._stand_in.fits:
                _warn_of([f"linalg.{self._name}"], "NumPy")
        return self._stand_in(*args, **kwargs) if self._stand_in and self._stand_in.fits else None

    def _imported(self) -> _StandIn:
        ours = late_import("gemmsmith._accelerate.tall.for_numpy")
        return _StandIn(getattr(ours, self._name), self.theirs)


def numpy_hooks() -> dict[str, bool]:
    """Whether each could be put in place."""
    found = {}
    for name in "qr", "svd", "lstsq":
        target = getattr(np.linalg, name)
        stand_in = _LateStandIn(name, getattr(target, "_implementation", target))
        found[name] = _runtime.add_tall_hook(target, stand_in, _MIN_SIZE)
    return found


class _Exchange(NamedTuple):
    function: types.FunctionType
    theirs: types.CodeType
    ours: types.CodeType
    original: types.FunctionType  # a copy, which gets the calls that we leave


_exchanges: list[_Exchange] | None = None  # until SciPy has been met
_lock = RLock()
followers: list[Callable[[], None]] = []  # told of the switch, and of SciPy's import


def follow_switch() -> None:
    """Makes SciPy's functions ours or its own, as the switch now is. A timeout may cut this short,
    so our code also looks at the switch itself."""
    global _exchanges
    with _lock:
        is_on, module = _runtime.is_accelerating(), sys.modules.get(_SCIPY)
        if is_on and _exchanges is None and all(hasattr(module, name) for name in _OF_SCIPY):
            _exchanges = _prepared(module)
        for function, theirs, ours, _ in _exchanges or ():
            function.__code__ = ours if is_on else theirs
        _watch.switch(is_on and _exchanges is None)
        for follower in followers:
            follower()


def has_met_scipy() -> bool:
    return _exchanges is not None


def original_of(function: Any) -> Any:
    """What runs a call of SciPy's function that we leave."""
    return next((x.original for x in _exchanges or () if x.function is function), function)


def _forget_lock() -> None:
    global _lock
    _lock = RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_lock)


_watch = ImportWatch(_SCIPY, follow_switch)


def _prepared(module: Any) -> list[_Exchange] | None:
    """None if ours cannot be imported just now."""
    if not (ours := result_or_none(lambda: late_import("gemmsmith._accelerate.tall.for_scipy"))):
        return None
    found = {x: _exchange(getattr(module, x), getattr(ours, x), x) for x in _OF_SCIPY}
    if skipped := [name for name, x in found.items() if not x]:
        _warn_of(skipped, "SciPy")
    return [x for x in found.values() if x]


def _warn_of(skipped: list[str], library: str) -> None:
    names = ", ".join(skipped)
    message = f"gemmsmith cannot reach {names} in this {library}, which runs those itself"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _is_scipys(function: Any) -> bool:
    """By its globals, because `functools.wraps` copies `__module__`."""
    is_function = type(function) is types.FunctionType
    return is_function and str(function.__globals__.get("__name__")).startswith("scipy.")


def _exchange(function: Any, ours: Callable[..., Any], name: str) -> _Exchange | None:
    # The program may have put a wrapper of its own in SciPy's module, and that must still run.
    function = inspect.unwrap(function, stop=_is_scipys)
    if not _is_scipys(function):
        return None
    code, place = function.__code__, _OF_SCIPY[name]
    theirs = copy_of(function)
    theirs.__dict__ = function.__dict__
    stand_in = _StandIn(ours, theirs)
    if not stand_in.fits:
        return None
    function.__signature__ = inspect.signature(function)
    vars(function).setdefault("__wrapped__", copy_of(function))  # where `inspect` finds the source

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        x = args[place] if len(args) > place else None
        is_long = type(x) is np.ndarray and x.ndim == 2 and x.size >= _MIN_SIZE
        return _runtime.recorded(stand_in, x, args, kwargs) if is_long else None

    return _Exchange(function, code, code_calling(run, theirs, code), theirs)
