"""CuPy and PyTorch: how to read each one's arrays, allocate like it and find its stream.

All memory comes from the operands' own library. Both pools reuse a block only on the stream that
it was taken for, so scratch can be given back as soon as the work on it has been queued.
"""

import math
import sys
from typing import Any, Protocol

import cupy
import numpy as np
from cupy.cuda import runtime

from .._core.call import CONJUGATED, Array
from .._interop import tensors

# The dtype, shape, strides and flags, in the library's own terms and units.
Form = tuple[Any, tuple[int, ...], tuple[int, ...], int]


class Library(Protocol):
    name: str

    def read(self, x: Any, flags: int) -> tuple[Form, int, int, Any] | None:
        """The form, address, device and an owner to hold; None if `x` is not on a GPU."""

    def describe(self, form: Form) -> Array: ...
    def stream(self, device: int) -> int: ...
    def empty(self, like: Any, layout: Array) -> tuple[Any, int]: ...
    def scratch(self, like: Any, size: int, stream: int) -> tuple[Any, int]: ...
    def scalar(self, like: Any, value: np.ndarray) -> Any: ...


class _CuPy:
    name = "CuPy array"

    def __init__(self) -> None:
        self._held_for_graphs: list[Any] = []

    def read(self, x: Any, flags: int) -> tuple[Form, int, int, Any]:
        data = x.data
        return (x.dtype, x.shape, x.strides, flags), data.ptr, data.device_id, x

    def describe(self, form: Form) -> Array:
        return Array.of(*form)

    def stream(self, device: int) -> int:
        stream: int = cupy.cuda.get_current_stream(device).ptr
        return stream

    def empty(self, like: Any, layout: Array) -> tuple[Any, int]:
        memory = cupy.cuda.alloc(math.prod(layout.shape) * layout.dtype.itemsize)
        return cupy.ndarray(layout.shape, layout.dtype, memory, layout.strides), memory.ptr

    def scratch(self, like: Any, size: int, stream: int) -> tuple[Any, int]:
        memory = cupy.cuda.alloc(size)
        self._hold_if_captured(memory, stream)
        return memory, memory.ptr

    def scalar(self, like: Any, value: np.ndarray) -> Any:
        array = cupy.full((), value[()], value.dtype)
        self._hold_if_captured(array, self.stream(array.data.device_id))
        return array

    def _hold_if_captured(self, memory: Any, stream: int) -> None:
        """CuPy's pool knows nothing of graphs, and would hand out memory that a replay writes."""
        if stream and runtime.streamIsCapturing(stream):
            self._held_for_graphs.append(memory)


class _PyTorch:
    name = "PyTorch tensor"

    def read(self, x: Any, flags: int) -> tuple[Form, int, int, Any] | None:
        if not x.is_cuda:
            return None
        tensors.require_plain(x)
        x = x.resolve_neg() if x.is_neg() else x
        form = x.dtype, x.shape, x.stride(), flags ^ CONJUGATED if x.is_conj() else flags
        return form, x.data_ptr(), x.get_device(), x

    def describe(self, form: Form) -> Array:
        dtype, shape, strides, flags = tensors.numpy_dtype(form[0]), *form[1:]
        return Array.of(dtype, tuple(shape), tuple(x * dtype.itemsize for x in strides), flags)

    def stream(self, device: int) -> int:
        # What PyTorch's own compiler calls; the public way builds a Stream object each time.
        stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(device)
        return stream

    def empty(self, like: Any, layout: Array) -> tuple[Any, int]:
        size, dtype = layout.dtype.itemsize, tensors.torch_dtype(layout.dtype)
        try:
            x = like.new_empty_strided(
                layout.shape, [x // size for x in layout.strides], dtype=dtype
            )
        except sys.modules["torch"].cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error
        return x, x.data_ptr()

    def scratch(self, like: Any, size: int, stream: int) -> tuple[Any, int]:
        return self.empty(like, Array(np.dtype(np.uint8), (size,), (1,)))

    def scalar(self, like: Any, value: np.ndarray) -> Any:
        return like.new_full((), value.item(), dtype=tensors.torch_dtype(value.dtype))


CUPY: Library = _CuPy()
PYTORCH: Library = _PyTorch()
