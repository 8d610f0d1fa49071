"""Brings a call to the form that the C entry reads: arrays of one library on one GPU."""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import PACKED, Arguments, Array, DType, Function
from .._core.contraction.spec import Spec
from .._core.operands import OUT, SLOT_NAMES
from .._interop.conversion import as_dtype, device_of, is_tensor, is_weak_scalar
from .._interop.operands import given_operands, promoted_numbers, unwrapped
from .._interop.views import View
from . import driver
from .libraries import CUPY, PYTORCH, Library


def on_one_gpu(arguments: Arguments) -> tuple[Arguments, Library]:
    """Numbers become arrays on the GPU. Raises TypeError for anything else that is not there."""
    function, given = Function(arguments.function), given_operands(arguments)
    numbers = {slot: x for slot, x in given.items() if slot != OUT and _is_number(x)}
    named = {SLOT_NAMES[slot]: x for slot, x in given.items() if slot not in numbers}
    resolved, like, library = _gathered(str(function), named)
    arrays = {slot: unwrapped(x) for slot, x in given.items() if slot not in numbers}
    dtype = None if arguments.dtype is None else as_dtype(arguments.dtype)
    arguments = arguments._replace(dtype=dtype, **resolved)
    if numbers:
        arguments = _with_arrays_for(numbers, arguments, arrays, like, library)
    return arguments, library


def contraction_on_one_gpu(
    spec: Spec, operands: tuple[Any, ...], out: Any
) -> tuple[tuple[Any, ...], Library]:
    """The inputs. As in NumPy's einsum, a number counts as an array of its own type."""
    named = {f"operand {index}": x for index, x in enumerate(operands)}
    arrays = {name: x for name, x in named.items() if not _is_number(x)}
    resolved, like, library = _gathered(
        spec.function, arrays | ({} if out is None else {"out": out})
    )
    with _current(like):
        inputs = [
            resolved[name] if name in arrays else library.scalar(like, np.asarray(x))
            for name, x in named.items()
        ]
    return tuple(inputs), library


def _is_number(x: Any) -> bool:
    return is_weak_scalar(x) or isinstance(x, np.number | np.bool)


def _gathered(function: str, given: dict[str, Any]) -> tuple[dict[str, Any], Any, Library]:
    """Takes operands by name. Returns them fit for the C entry, one array, and its library."""
    if any(isinstance(x, _runtime.Wrapper) and x._flags & PACKED for x in given.values()):
        raise TypeError(f"{function}: a Packed operand is for the CPU; on a GPU, pass the array")
    if isinstance(given.get("out"), _runtime.Wrapper):
        raise TypeError("a View is an input; it cannot be `out`")
    arrays = {name: unwrapped(x) for name, x in given.items()}
    if any(x is None for x in arrays.values()):
        raise TypeError("None is not an array")
    first, like = next((name, x) for name, x in arrays.items() if device_of(x).startswith("cuda"))
    library = PYTORCH if is_tensor(like) else CUPY
    for name, x in arrays.items():
        if device_of(x) != device_of(like):
            raise TypeError(
                f"{function}: {first} is on {device_of(like)} but "
                f"{name} is on {device_of(x)}; move them to one device"
            )
        if is_tensor(x) != is_tensor(like):
            raise TypeError(
                f"{function}: {first} is a {library.name} but {name} is "
                "not; convert one with cupy.from_dlpack(x) or torch.from_dlpack(x)"
            )
    return {name: _resolved(x, library) for name, x in given.items()}, like, library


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
