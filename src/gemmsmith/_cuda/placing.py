"""Brings a call to the form that the C entry reads: arrays of one library on one GPU."""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import PACKED, Arguments, Array, DType, Function
from .._core.operands import OUT, SLOT_NAMES
from .._interop.conversion import as_dtype, device_of, is_tensor, is_weak_scalar
from .._interop.operands import given_operands, promoted_numbers
from .._interop.views import View
from . import driver
from .libraries import CUPY, PYTORCH, Library


def on_one_gpu(arguments: Arguments) -> tuple[Arguments, Library]:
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

    resolved = {SLOT_NAMES[slot]: _resolved(given[slot], library) for slot in arrays}
    dtype = None if arguments.dtype is None else as_dtype(arguments.dtype)
    arguments = arguments._replace(dtype=dtype, **resolved)
    if numbers:
        arguments = _with_arrays_for(numbers, arguments, arrays, like, library)
    return arguments, library


def _resolved(x: Any, library: Library) -> Any:
    return (
        View(library.resolved(x._array), x._flags) if isinstance(x, View) else library.resolved(x)
    )


def empty_beside(like: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """A row-major CuPy array on the GPU that holds `like`."""
    strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    with _current(like):
        return CUPY.allocator(Array(dtype, shape, strides))(like)[0]


def _current(like: Any) -> AbstractContextManager[None]:
    return driver.device(int(device_of(like).removeprefix("cuda:"))).current()


def _with_arrays_for(
    numbers: dict[int, Any],
    arguments: Arguments,
    arrays: dict[int, Any],
    like: Any,
    library: Library,
) -> Arguments:
    values = promoted_numbers(arguments, numbers, arrays)
    if library is PYTORCH and arguments.dtype is None:
        # Once the numbers are tensors too, only a named dtype lets them differ from the others.
        dtypes = (as_dtype(x.dtype) for slot, x in arrays.items() if slot != OUT)
        arguments = arguments._replace(dtype=np.result_type(*dtypes, *values.values()))
    with _current(like):
        made = {SLOT_NAMES[slot]: library.scalar(like, x) for slot, x in values.items()}
    return arguments._replace(**made)
