"""A call's operands as the caller gave them, and as the C entry must have them."""

from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import CONJUGATED, PACKED, Arguments, Function
from .._core.operands import OUT, SLOT_NAMES, B
from . import tensors
from .conversion import as_dtype, as_numpy, is_tensor, is_weak_scalar, library_of, weak_scalar
from .views import View

NEED_ONLY_A = (Function.GRAM, Function.GEAM)


def with_out_unpacked(arguments: Arguments) -> Arguments:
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


def on_host(arguments: Arguments) -> Arguments:
    """The same call, with every operand in a form that the C entry reads."""
    function = Function(arguments.function)
    out = arguments.out
    if out is not None and not isinstance(out, np.ndarray) and not is_tensor(out):
        raise TypeError(f"{function}: out must be a NumPy array, not {type(out).__name__}")
    given = given_operands(arguments)
    numbers = {slot: x for slot, x in given.items() if is_weak_scalar(x)}
    arrays = {
        slot: _readable(x, function, slot) for slot, x in given.items() if slot not in numbers
    }
    arrays |= promoted_numbers(arguments, numbers, arrays)
    named = {SLOT_NAMES[slot]: x for slot, x in arrays.items()}
    dtype = None if arguments.dtype is None else as_dtype(arguments.dtype)
    return arguments._replace(dtype=dtype, **named)


def promoted_numbers(
    arguments: Arguments, numbers: dict[int, Any], arrays: dict[int, Any]
) -> dict[int, np.ndarray]:
    """The numbers among the operands as arrays, by slot. Every device promotes by this rule.

    Raises TypeError if tensors differ in dtype. Numbers need not agree with them.
    """
    if arguments.dtype is None and (given := input_tensors(arguments)):
        dtypes = ((slot, x.dtype) for slot, x in given)
        tensors.require_one_dtype(Function(arguments.function), dtypes)
    inputs = [as_dtype(unwrapped(x).dtype) for slot, x in arrays.items() if slot != OUT and numbers]
    return {
        slot: weak_scalar(x, inputs) if is_weak_scalar(x) else np.asarray(x)
        for slot, x in numbers.items()
    }


def given_operands(arguments: Arguments) -> dict[int, Any]:
    """By slot. A required operand is there even if it is None, so that it is refused."""
    required = 1 if arguments.function in NEED_ONLY_A else 2
    operands = enumerate(arguments.operands)
    return {slot: x for slot, x in operands if x is not None or slot < required}


def input_tensors(arguments: Arguments) -> list[tuple[int, Any]]:
    arrays = ((slot, unwrapped(x)) for slot, x in enumerate(arguments.operands[:OUT]))
    return [(slot, x) for slot, x in arrays if x is not None and is_tensor(x)]


def _readable(x: Any, function: Function, slot: int) -> Any:
    is_packed = isinstance(x, _runtime.Wrapper) and x._flags & PACKED
    if is_packed and slot == B and function in (Function.MATMUL, Function.GEMM):
        return x
    return as_numpy(x) if slot == OUT else as_input(x)


def as_input(x: Any) -> Any:
    """A NumPy array, or a View of one."""
    array, flags = (x._array, x._flags) if isinstance(x, View) else (x, 0)
    if is_tensor(array) and array.is_conj():
        array, flags = array.conj(), flags ^ CONJUGATED
    return View(as_numpy(array), flags) if flags else as_numpy(array)


def unwrapped(x: Any) -> Any:
    return x._array if isinstance(x, _runtime.Wrapper) else x
