"""Calls whose operands are not all arrays of one library on one GPU."""

from typing import Any

import numpy as np

from .. import _runtime, _tensors
from .._call import OUT, PACKED, SLOT_NAMES, Arguments, Function
from .._conversion import as_dtype, device_of, is_tensor, is_weak_scalar, weak_scalar
from .._foreign import given_operands
from . import driver
from .libraries import CUPY, PYTORCH, Library


def on_one_gpu(arguments: Arguments) -> Arguments:
    """Numbers become arrays on the GPU. Raises TypeError for anything else that is not there."""
    function, given = Function(arguments.function), given_operands(arguments)
    if any(isinstance(x, _runtime.Wrapper) and x._flags & PACKED for x in given.values()):
        raise TypeError(f"{function}: a Packed operand is for the CPU; on a GPU, pass the array")
    if isinstance(arguments.out, _runtime.Wrapper):
        raise TypeError("a View is an input; it cannot be `out`")
    numbers = {
        slot: x
        for slot, x in given.items()
        if slot != OUT and (is_weak_scalar(x) or isinstance(x, np.number | np.bool))
    }
    arrays = {
        slot: x._array if isinstance(x, _runtime.Wrapper) else x
        for slot, x in given.items()
        if slot not in numbers
    }
    if any(x is None for x in arrays.values()):
        raise TypeError("None is not an array")
    first, like = next((slot, x) for slot, x in arrays.items() if device_of(x).startswith("cuda"))
    library = PYTORCH if is_tensor(like) else CUPY
    for slot, x in arrays.items():
        if device_of(x) != device_of(like):
            raise TypeError(
                f"{function}: {SLOT_NAMES[first]} is on {device_of(like)} but "
                f"{SLOT_NAMES[slot]} is on {device_of(x)}; move them to one device"
            )
        if is_tensor(x) != is_tensor(like):
            raise TypeError(
                f"{function}: {SLOT_NAMES[first]} is a {library.name} but {SLOT_NAMES[slot]} is "
                "not; convert one with cupy.from_dlpack(x) or torch.from_dlpack(x)"
            )

    return _with_arrays_for(numbers, arguments, arrays, like, library)


def _with_arrays_for(
    numbers: dict[int, Any],
    arguments: Arguments,
    arrays: dict[int, Any],
    like: Any,
    library: Library,
) -> Arguments:
    inputs = [(slot, x.dtype) for slot, x in arrays.items() if slot != OUT]
    dtypes = [as_dtype(dtype) for _, dtype in inputs]
    values = {
        slot: weak_scalar(x, dtypes) if is_weak_scalar(x) else np.asarray(x)
        for slot, x in numbers.items()
    }
    if library is PYTORCH and arguments.dtype is None:
        # Only the caller's own tensors have to agree; numbers promote as they do on the CPU.
        if inputs:
            _tensors.require_one_dtype(Function(arguments.function), inputs)
        dtype = np.result_type(*dtypes, *values.values())
        arguments = arguments._replace(dtype=dtype)
    with driver.Current(int(device_of(like).removeprefix("cuda:"))):
        made = {SLOT_NAMES[slot]: library.scalar(like, x) for slot, x in values.items()}
    return arguments._replace(**made)
