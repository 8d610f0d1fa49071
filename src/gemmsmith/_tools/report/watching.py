"""Sees whole calls of NumPy's and SciPy's Python functions, for as long as a recording is made.

The hooks see only what we might take, and only an `einsum`'s pairs. As for tall matrices, a
function's code is exchanged, which keeps its identity and reaches names imported earlier.
"""

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._accelerate.exchanging import code_calling, copy_of
from ..._accelerate.tall import hooks

CONTRACTIONS = "einsum", "tensordot"
# All that reach LAPACK. `pinv` and the like call these.
_OF_LINALG = (
    *("cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh"),
    *("inv", "lstsq", "qr", "slogdet", "solve", "svd"),
)
# SciPy's modules that build or inspect matrices, or look routines up.
_UNWATCHED = "_special_matrices", "_misc", "_cythonized_array_utils", "blas", "lapack"

# Takes the entry's name, a function that does what the watched one did, and the arguments.
Caller = Callable[[str, Any, tuple[Any, ...], dict[str, Any]], Any]


class _Exchange(NamedTuple):
    code: types.CodeType
    had_signature: bool


@contextlib.contextmanager
def watching(caller: Caller) -> Iterator[None]:
    exchanges: dict[types.FunctionType, _Exchange] = {}

    def watch() -> None:
        for entry, function in _functions():
            if type(function) is types.FunctionType and function not in exchanges:
                exchanges[function] = _exchange(entry, function, caller)

    try:
        hooks.followers.append(watch)
        hooks.follow_switch()
        yield
    finally:
        hooks.followers.remove(watch)
        for function, (code, had_signature) in exchanges.items():
            function.__code__ = code
            if not had_signature:
                vars(function).pop("__signature__", None)


def _functions() -> Iterator[tuple[str, Any]]:
    for module, prefix, names in (np, "", CONTRACTIONS), (np.linalg, "linalg.", _OF_LINALG):
        for name in names:
            yield prefix + name, getattr(getattr(module, name), "_implementation", None)
    # Until we are switched on, it is not known which of SciPy's we stand in for.
    scipy = sys.modules.get("scipy.linalg") if hooks.has_met_scipy() else None
    for name in getattr(scipy, "__all__", ()):
        function = vars(scipy).get(name)
        if str(getattr(function, "__module__", "")).rpartition(".")[2] not in _UNWATCHED:
            yield f"scipy.linalg.{name}", hooks.original_of(function)


def _exchange(entry: str, function: Any, caller: Caller) -> _Exchange:
    before = _Exchange(function.__code__, "__signature__" in vars(function))
    function.__signature__ = inspect.signature(function)
    run = functools.partial(caller, entry, copy_of(function))
    function.__code__ = code_calling(run, lambda *_, **__: None, before.code)
    return before
