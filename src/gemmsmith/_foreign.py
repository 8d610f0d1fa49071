"""Calls that the C entry hands back: operands to convert, and an `out` that overlaps an input."""

import functools
from types import ModuleType
from typing import Any

import numpy as np

from . import _runtime, _tensors
from ._call import CONJUGATED, OUT, PACKED, SLOT_NAMES, Arguments, B, Function
from ._conversion import (
    as_dtype,
    as_numpy,
    is_tensor,
    is_weak_scalar,
    library_of,
    weak_scalar,
)
from ._deferring import deferred, needs_the_rule, require_agreement, require_plain_scalars
from ._hermitian import with_hermitian_c
from ._matmul_keywords import has_keywords, run_with_keywords
from ._views import View

# NumPy's exact overlap test is exponential at worst; past this much work, assume the worst.
_OVERLAP_WORK = 10_000
NEED_ONLY_A = (Function.GRAM, Function.GEAM)


def run_foreign(raw: tuple[Any, ...], plan: Any) -> Any:
    arguments = Arguments._make(raw)
    if arguments.out is not None:
        arguments = with_bare_out(arguments)
    if type(arguments.alpha) is not int or type(arguments.beta) is not int:
        require_plain_scalars(arguments)
    if needs_the_rule(arguments):
        if plan is not None:
            require_agreement(arguments)
        elif (result := deferred(arguments)) is not NotImplemented:
            return result
    if has_keywords(arguments):
        return run_with_keywords(arguments, functools.partial(_run_on_its_device, plan=plan))
    return _run_on_its_device(arguments, plan)


def _run_on_its_device(arguments: Arguments, plan: Any) -> Any:
    if plan is None:
        run = gpu().run if is_for_gpu(arguments) else run_on_host
    else:
        run = getattr(plan, "_run_on_gpu", None) or functools.partial(_run_host_plan, plan)
    return _tensors.run_into(arguments, run) if is_tensor(arguments.out) else run(arguments)


def with_bare_out(arguments: Arguments) -> Arguments:
    """NumPy's ufuncs also take `out=(x,)`."""
    out = arguments.out
    return arguments._replace(out=out[0]) if isinstance(out, tuple) and len(out) == 1 else arguments


def is_for_gpu(arguments: Arguments) -> bool:
    for x in arguments.operands:
        if x is not None:
            x = x._array if isinstance(x, View) else x
            library = library_of(type(x))
            if library == "cupy" or (library and x.is_cuda):
                return True
    return False


@functools.cache
def gpu() -> ModuleType:
    """The CUDA back end's entry. Importing CuPy takes a second, so it waits for a GPU operand."""
    try:
        from ._cuda import dispatch
    except ModuleNotFoundError as error:
        raise ImportError(
            f"GPU operands need the package {error.name}; "
            "install gemmsmith with its cuda12 or cuda13 extra"
        ) from error
    return dispatch


def run_on_host(arguments: Arguments, plan: _runtime.Plan | None = None) -> Any:
    shared = _tensors.share_plain(arguments)
    result = _runtime.run(shared or with_hermitian_c(on_host(arguments)), plan)
    if arguments.out is not None:
        return arguments.out
    return _tensors.from_array(result) if shared or _input_tensors(arguments) else result


def _run_host_plan(plan: _runtime.Plan, arguments: Arguments) -> Any:
    if is_for_gpu(arguments):
        raise ValueError("these inputs do not fit the plan: it is for the CPU, not for a GPU")
    return run_on_host(arguments, plan)


def on_host(arguments: Arguments) -> Arguments:
    """The same call, with every operand in a form that the C entry reads."""
    function = Function(arguments.function)
    out = arguments.out
    if out is not None and not isinstance(out, np.ndarray) and not is_tensor(out):
        raise TypeError(f"{function}: out must be a NumPy array, not {type(out).__name__}")
    given = given_operands(arguments)
    weak = {slot for slot, x in given.items() if is_weak_scalar(x)}
    arrays = {slot: _readable(x, function, slot) for slot, x in given.items() if slot not in weak}
    if arguments.dtype is None and (tensors := _input_tensors(arguments)):
        _tensors.require_one_dtype(function, ((slot, x.dtype) for slot, x in tensors))
    dtypes = [_array_of(x).dtype for slot, x in arrays.items() if slot != OUT]
    for slot in weak:
        arrays[slot] = weak_scalar(given[slot], dtypes)
    named = {SLOT_NAMES[slot]: x for slot, x in arrays.items()}
    dtype = None if arguments.dtype is None else as_dtype(arguments.dtype)
    return arguments._replace(dtype=dtype, **named)


def given_operands(arguments: Arguments) -> dict[int, Any]:
    """By slot. A required operand is there even if it is None, so that it is refused."""
    required = 1 if arguments.function in NEED_ONLY_A else 2
    operands = enumerate(arguments.operands)
    return {slot: x for slot, x in operands if x is not None or slot < required}


def _input_tensors(arguments: Arguments) -> list[tuple[int, Any]]:
    arrays = ((slot, _array_of(x)) for slot, x in enumerate(arguments.operands[:OUT]))
    return [(slot, x) for slot, x in arrays if x is not None and is_tensor(x)]


def _readable(x: Any, function: Function, slot: int) -> Any:
    is_packed = isinstance(x, _runtime.Wrapper) and x._flags & PACKED
    if is_packed and slot == B and function in (Function.MATMUL, Function.GEMM):
        return x
    array, flags = (x._array, x._flags) if isinstance(x, View) else (x, 0)
    if slot != OUT and is_tensor(array) and array.is_conj():
        array, flags = array.conj(), flags ^ CONJUGATED
    return View(as_numpy(array), flags) if flags else as_numpy(array)


def _array_of(x: Any) -> Any:
    return x._array if isinstance(x, _runtime.Wrapper) else x


def run_overlapping(raw: tuple[Any, ...], plan: _runtime.Plan | None, slots: int) -> Any:
    """Finishes the call if an input really shares memory with `out`; else returns None."""
    arguments = Arguments(*raw)
    inputs = (_array_of(x) for slot, x in enumerate(arguments.operands) if slots >> slot & 1)
    if any(np.may_share_memory(x, arguments.out, max_work=_OVERLAP_WORK) for x in inputs):  # type: ignore[arg-type]
        return run_through_copy(raw, plan)
    return None


def run_through_copy(raw: tuple[Any, ...], plan: _runtime.Plan | None) -> Any:
    arguments = Arguments(*raw)
    result = _runtime.run(arguments._replace(out=np.empty_like(arguments.out)), plan)
    np.copyto(arguments.out, result)
    return arguments.out
