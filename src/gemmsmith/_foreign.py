"""Calls that the C entry hands back: operands to convert, and an `out` that overlaps an input."""

from typing import Any

import numpy as np

from . import _runtime
from ._call import OUT, PACKED, SLOT_NAMES, Arguments, B, Function
from ._conversion import as_numpy
from ._views import View

# NumPy's exact overlap test is exponential at worst; past this much work, assume the worst.
_OVERLAP_WORK = 10_000


def run_foreign(raw: tuple[Any, ...], plan: _runtime.Plan | None) -> Any:
    arguments = Arguments(*raw)
    if isinstance(arguments.out, tuple) and len(arguments.out) == 1:
        arguments = arguments._replace(out=arguments.out[0])
    result = _runtime.run(on_host(arguments), plan)
    return result if arguments.out is None else arguments.out


def on_host(arguments: Arguments) -> Arguments:
    """The same call, with every operand in a form that the C entry reads."""
    function = Function(arguments.function)
    out = arguments.out
    if out is not None and not isinstance(out, np.ndarray):
        raise TypeError(f"{function}: out must be a NumPy array, not {type(out).__name__}")
    required = 1 if function in (Function.GRAM, Function.GEAM) else 2
    given = {
        slot: x for slot, x in enumerate(arguments.operands) if x is not None or slot < required
    }

    # Python's own numbers are weak, as in NumPy: they take the arrays' type where they can.
    weak = {slot for slot, x in given.items() if type(x) in (bool, int, float, complex)}
    arrays = {slot: _readable(x, function, slot) for slot, x in given.items() if slot not in weak}
    dtypes = [_array_of(x).dtype for slot, x in arrays.items() if slot != OUT]
    for slot in weak:
        arrays[slot] = _weak_scalar(given[slot], dtypes)
    dtype = None if arguments.dtype is None else np.dtype(arguments.dtype)
    return arguments._replace(dtype=dtype, **{SLOT_NAMES[slot]: x for slot, x in arrays.items()})


def _weak_scalar(number: complex, dtypes: list[np.dtype[Any]]) -> np.ndarray:
    dtype = max((np.result_type(x, number) for x in dtypes), key=lambda x: x.itemsize, default=None)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(number, dtype)
    except OverflowError as error:
        raise ValueError(f"{number} does not fit in {dtype}") from error


def _readable(x: Any, function: Function, slot: int) -> Any:
    if isinstance(x, View):
        return View(as_numpy(x._array), x._flags)
    is_packed = isinstance(x, _runtime.Wrapper) and x._flags & PACKED
    if is_packed and slot == B and function in (Function.MATMUL, Function.GEMM):
        return x
    return as_numpy(x)


def _array_of(x: Any) -> np.ndarray:
    array: np.ndarray = x._array if isinstance(x, _runtime.Wrapper) else x
    return array


def run_overlapping(raw: tuple[Any, ...], plan: _runtime.Plan | None, slots: int) -> Any:
    """Finishes the call if an input really shares memory with `out`; else returns None."""
    arguments = Arguments(*raw)
    inputs = (_array_of(x) for slot, x in enumerate(arguments.operands) if slots >> slot & 1)
    if any(np.may_share_memory(x, arguments.out, max_work=_OVERLAP_WORK) for x in inputs):  # type: ignore[call-arg]
        return run_through_copy(raw, plan)
    return None


def run_through_copy(raw: tuple[Any, ...], plan: _runtime.Plan | None) -> Any:
    arguments = Arguments(*raw)
    result = _runtime.run(arguments._replace(out=np.empty_like(arguments.out)), plan)
    np.copyto(arguments.out, result)
    return arguments.out
