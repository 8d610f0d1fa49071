"""Puts the stand-ins in the way of NumPy's and SciPy's functions.

SciPy's are Python functions, so their code is exchanged, which reaches names that were imported
earlier. gemmsmith never imports SciPy: it waits for the program to.
"""

import importlib.util
import inspect
import os
import sys
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ... import _runtime
from ..._cpu.machine.tuned import TallTuning
from . import for_numpy, for_scipy

_SCIPY = "scipy.linalg"
_MIN_LENGTH = min(TallTuning().min_rows, TallTuning().min_sides)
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
        with np.errstate(all="ignore"):
            return self._ours(self.theirs, *args, **kwargs)


def numpy_hooks() -> dict[str, bool]:
    """Whether each could be put in place."""
    found = {}
    for name in "qr", "svd", "lstsq":
        target = getattr(np.linalg, name)
        stand_in = _StandIn(getattr(for_numpy, name), getattr(target, "_implementation", target))
        found[name] = stand_in.fits and _runtime.add_tall_hook(target, stand_in, _MIN_LENGTH)
    return found


class _Exchange(NamedTuple):
    function: types.FunctionType
    theirs: types.CodeType
    ours: types.CodeType
    original: types.FunctionType  # a copy, which gets the calls that we leave


_exchanges: list[_Exchange] | None = None  # until SciPy has been met
_lock = threading.RLock()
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
        watches = is_on and _exchanges is None
        if watches != (_Watcher in sys.meta_path):
            # A new list, because another thread's import may be going through the old one.
            others = [x for x in sys.meta_path if x is not _Watcher]
            sys.meta_path = [_Watcher, *others] if watches else others
        for follower in followers:
            follower()


def has_met_scipy() -> bool:
    return _exchanges is not None


def original_of(function: Any) -> Any:
    """What runs a call of SciPy's function that we leave."""
    return next((x.original for x in _exchanges or () if x.function is function), function)


def _forget_lock() -> None:
    global _lock
    _lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_lock)


class _Watcher:
    """Finds nothing of its own. It only learns when `scipy.linalg` has been imported."""

    is_looking = False

    @classmethod
    def find_spec(cls, name: str, _path: Any, _target: Any = None) -> Any:
        if name != _SCIPY or cls.is_looking:
            return None
        cls.is_looking = True  # Python holds its import lock
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            cls.is_looking = False
        if spec and hasattr(spec.loader, "__dict__"):
            load = spec.loader.exec_module

            def load_and_follow(module: Any) -> None:
                vars(spec.loader).pop("exec_module", None)
                load(module)
                follow_switch()

            spec.loader.exec_module = load_and_follow
        return spec


def _prepared(module: Any) -> list[_Exchange]:
    found = {name: _exchange(getattr(module, name), name) for name in _OF_SCIPY}
    if skipped := [name for name, x in found.items() if not x]:
        warnings.warn(
            f"gemmsmith cannot reach {', '.join(skipped)} in this SciPy, which runs those itself",
            RuntimeWarning,
            stacklevel=1,
        )
    return [x for x in found.values() if x]


def _exchange(function: Any, name: str) -> _Exchange | None:
    if type(function) is not types.FunctionType:
        return None
    code, place = function.__code__, _OF_SCIPY[name]
    theirs = copy_of(function)
    stand_in = _StandIn(getattr(for_scipy, name), theirs)
    if not stand_in.fits:
        return None
    function.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        x = args[place] if len(args) > place else None
        is_long = type(x) is np.ndarray and x.ndim == 2 and x.size >= _MIN_LENGTH
        result = _runtime.recorded(stand_in, x, args, kwargs) if is_long else None
        return theirs(*args, **kwargs) if result is None else result

    return _Exchange(function, code, code_calling(run, code), theirs)


def copy_of(function: Any) -> types.FunctionType:
    code, name, defaults = function.__code__, function.__name__, function.__defaults__
    copy = types.FunctionType(code, function.__globals__, name, defaults, function.__closure__)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy


def code_calling(run: Callable[..., Any], model: types.CodeType) -> types.CodeType:
    """A function keeps its closure, so its new code must have as many free variables."""
    free = ", ".join(model.co_freevars)
    source = f"""
def outer({free}):
    def {model.co_name}(*args_, **kwargs_):
        if False: ({free})
        return "run".__call__(args_, kwargs_)
"""
    code = compile(source, "<gemmsmith>", "exec")
    for _ in "outer", "inner":
        code = next(x for x in code.co_consts if isinstance(x, types.CodeType))
    return code.replace(co_consts=tuple(run if x == "run" else x for x in code.co_consts))
