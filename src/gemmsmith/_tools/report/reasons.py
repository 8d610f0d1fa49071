"""Says why a call was left, where the hook could not. No such work is done while a program runs."""

import inspect
import math
from typing import Any

import numpy as np

from ..._accelerate.policy import reason_to_leave
from ..._accelerate.tall.factorizations import repays
from ..._accelerate.tall.operands import is_plain, is_tall
from ..._core.call import Call
from ..._cpu.planning.linalg import MAX_ELEMENTS, MAX_SIDE
from .recording import Record
from .sketches import ArraySketch, Sketch, arrays_in

_IN_STACKS = "inv", "solve", "det", "slogdet", "cholesky", "qr", "eigh", "eigvalsh", "svd"
_IF_TALL = "qr", "svd", "svdvals", "lstsq", "pinv", "orth", "polar"  # the last three call svd
_SUBSTITUTIONS = "solve_triangular", "cho_solve"
_NOT_PLAIN = "not plain arrays of a supported dtype, given by position"


def reason_for(record: Record, call: Call | None) -> str:
    if not call:
        assert record.made
        return _of_factorization(record.function, record.made, record.error)
    if reason := reason_to_leave(call):
        return reason
    if call.kind == "matmul":
        return "planning failed; the gemmsmith logger gives the cause at INFO"
    return "this sum had not yet run long enough to repay a plan"


def _of_factorization(function: str, made: Sketch, error: str | None) -> str:
    name, is_scipys = function.rpartition(".")[2], function.startswith("scipy.")
    if name not in (*_IF_TALL, *(_SUBSTITUTIONS if is_scipys else _IN_STACKS)):
        return "gemmsmith has no version of this function"
    arrays = made.inputs
    is_stack = any(len(x.shape) > 2 for x in arrays)
    if is_stack and is_scipys:
        return "only np.linalg's stacks are taken, and not SciPy's"
    if error and is_stack:
        return f"it raised {error}; LAPACK redoes any matrix of a stack that could fail"
    if error:
        return f"it raised {error}"
    if not arrays:
        return "neither a long stack nor a tall NumPy array"
    if not is_stack and name in _IF_TALL and not arrays_in(made.args[:1]):
        return _NOT_PLAIN
    if not is_stack and name not in (*_IF_TALL, *_SUBSTITUTIONS):
        return "a single matrix; this function is taken only for stacks of small ones"
    if not all(is_plain(_like(x)) for x in arrays):
        return _NOT_PLAIN
    if is_stack:
        return _of_stack(arrays)
    if name in _SUBSTITUTIONS:
        return "taken only for a small, finite matrix of floats with many right-hand sides"
    return _of_tall(name, arrays[0], _options(made), is_scipys)


def _of_stack(arrays: list[ArraySketch]) -> str:
    largest = max(math.prod(x.shape[-2:]) for x in arrays if len(x.shape) > 2)
    if min(arrays[0].shape[-2:], default=0) > MAX_SIDE or largest > MAX_ELEMENTS:
        return f"a stack of matrices with a shorter side over {MAX_SIDE}, or too many elements"
    return "LAPACK should be quicker on a stack this short, or with results this large"


def _of_tall(name: str, a: ArraySketch, options: dict[str, Any], is_scipys: bool) -> str:
    matrix = _like(a)
    if not (is_tall(matrix) or (name not in ("qr", "lstsq") and is_tall(matrix.T))):
        return "a single matrix that is not tall and narrow enough"
    if options.get("compute_uv") and options.get("full_matrices"):
        return "a full square U stays with LAPACK; full_matrices=False would be taken"
    if name == "qr" and options.get("mode") not in ("reduced", "economic", "r"):
        mode = "economic" if is_scipys else "reduced"
        return f"this mode stays with LAPACK; mode={mode!r} would be taken"
    for option in "pivoting", "lwork", "hermitian":
        if options.get(option):
            return f"a call with {option} stays with LAPACK"
    if options.get("lapack_driver") == "gelsy":
        return "the gelsy driver stays with LAPACK"
    if is_scipys and a.dtype.kind == "i":
        return _NOT_PLAIN
    if (name == "qr" or options.get("compute_uv")) and not repays(
        matrix, trials=24 * (name != "qr")
    ):
        return "too small to repay the search for LAPACK's signs"
    if name == "lstsq":
        return "b has many columns, a number is extreme, or rounding could decide the rank"
    return "rounding could decide a sign, as with collinear columns, or a number is extreme"


def _like(x: ArraySketch) -> np.ndarray:
    """It takes no memory."""
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def _options(made: Sketch) -> dict[str, Any]:
    bound = inspect.signature(made.function).bind_partial(*made.args, **dict(made.kwargs))
    bound.apply_defaults()
    return bound.arguments
