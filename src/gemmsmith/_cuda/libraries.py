"""CuPy and PyTorch: how to read each one's arrays, allocate like it and find its stream.

All memory comes from the operands' own library. Both pools reuse a block only on the stream that
it was taken for, so scratch can be given back as soon as the work on it has been queued.
"""

import functools
import importlib
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import cupy
import numpy as np
from cupy.cuda import runtime

from .._core.call import CONJUGATED, Array
from .._interop import tensors
from .._interop.torch_modes import is_observed

# Takes an operand of the call. Returns a new array on its device, and that array's address.
Allocator = Callable[[Any], tuple[Any, int]]
Inputs = Sequence[Array | None]  # by slot


class Library(Protocol):
    """The C runtime uses `strides_count_elements`, `read`, `stream`, `scratch` and `wrote`."""

    name: str
    strides_count_elements: bool

    def read(self, x: Any, /) -> tuple[Any, ...] | None:
        """The NumPy dtype, shape, strides, address, device and perhaps flags.

        None if `x` is not on a GPU, or has to be `resolved` first.
        """

    def stream(self, device: int) -> int: ...
    def scratch(self, like: Any, size: int, stream: int) -> tuple[Any, int]: ...
    def wrote(self, out: Any) -> None: ...

    def plain_types(self) -> tuple[type, ...]:
        """Those whose arrays cannot have a meaning of their own."""

    def resolved(self, x: Any) -> Any: ...
    def require_promotable(self, function: str, inputs: Inputs, dtype: Any) -> None: ...
    def view(self, x: Any, layout: Array) -> Any: ...
    def allocator(self, layout: Array) -> Allocator: ...
    def scalar(self, like: Any, value: np.ndarray) -> Any: ...


class _CuPy:
    name = "CuPy array"
    strides_count_elements = False

    def __init__(self) -> None:
        self.read = operator.attrgetter("dtype", "shape", "strides", "data.ptr", "data.device_id")
        self._held_for_graphs: list[Any] = []

    def stream(self, device: int) -> int:
        stream: int = cupy.cuda.get_current_stream(device).ptr
        return stream

    def scratch(self, like: Any, size: int, stream: int) -> tuple[Any, int]:
        memory = cupy.cuda.alloc(size)
        self._hold_if_captured(memory, stream)
        return memory, memory.ptr

    def wrote(self, out: Any) -> None:
        """CuPy keeps no count of writes."""

    def plain_types(self) -> tuple[type, ...]:
        return (cupy.ndarray,)

    def resolved(self, x: Any) -> Any:
        return x

    def require_promotable(self, function: str, inputs: Inputs, dtype: Any) -> None:
        """CuPy promotes as NumPy does."""

    def view(self, x: Any, layout: Array) -> Any:
        return cupy.ndarray(layout.shape, layout.dtype, x.data, layout.strides)

    def allocator(self, layout: Array) -> Allocator:
        shape, dtype, alloc, ndarray = layout.shape, layout.dtype, cupy.cuda.alloc, cupy.ndarray
        size, *row_major = (math.prod(shape[i:]) * dtype.itemsize for i in range(len(shape) + 1))
        # CuPy makes an array sooner if it has no strides to check.
        strides = None if list(layout.strides) == row_major else layout.strides

        def allocate(like: Any) -> tuple[Any, int]:
            memory = alloc(size)
            return ndarray(shape, dtype, memory, strides), memory.ptr

        return allocate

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
    strides_count_elements = True

    def read(self, x: Any, /) -> tuple[Any, ...] | None:
        if not x.is_cuda or is_observed():
            return None
        tensors.require_plain(x)
        if x.is_neg():
            return None
        dtype = tensors.numpy_dtype(x.dtype)
        flags = CONJUGATED if dtype.kind == "c" and x.is_conj() else 0
        return dtype, x.shape, x.stride(), x.data_ptr(), x.get_device(), flags

    def stream(self, device: int) -> int:
        # What PyTorch's own compiler calls; the public way builds a Stream object each time.
        stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(device)
        return stream

    def scratch(self, like: Any, size: int, stream: int) -> tuple[Any, int]:
        return _new_tensor((size,), (1,), sys.modules["torch"].uint8, like)

    def wrote(self, out: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(out)

    def plain_types(self) -> tuple[type, ...]:
        torch = sys.modules["torch"]
        return torch.Tensor, torch.nn.Parameter

    def resolved(self, x: Any) -> Any:
        tensors.require_plain(x)
        return x.resolve_neg() if x.is_neg() else x

    def require_promotable(self, function: str, inputs: Inputs, dtype: Any) -> None:
        if dtype is None:
            dtypes = [(slot, tensors.torch_dtype(x.dtype)) for slot, x in enumerate(inputs) if x]
            tensors.require_one_dtype(function, dtypes)

    def view(self, x: Any, layout: Array) -> Any:
        return x.as_strided(layout.shape, _in_elements(layout))

    def allocator(self, layout: Array) -> Allocator:
        dtype = tensors.torch_dtype(layout.dtype)
        return functools.partial(_new_tensor, layout.shape, _in_elements(layout), dtype)

    def scalar(self, like: Any, value: np.ndarray) -> Any:
        return like.new_full((), value.item(), dtype=tensors.torch_dtype(value.dtype))


def _in_elements(layout: Array) -> tuple[int, ...]:
    return tuple(x // layout.dtype.itemsize for x in layout.strides)


def _new_tensor(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, like: Any
) -> tuple[Any, int]:
    try:
        x = like.new_empty_strided(shape, strides, dtype=dtype)
    except sys.modules["torch"].cuda.OutOfMemoryError as error:
        raise _out_of_memory()(str(error)) from error
    return x, x.data_ptr()


@functools.cache
def _out_of_memory() -> type[MemoryError]:
    """Programs catch PyTorch's error to halve their batch, and ours is always a MemoryError."""
    bases = sys.modules["torch"].cuda.OutOfMemoryError, MemoryError
    return type("OutOfMemoryError", bases, {"__module__": __name__})


def __getattr__(name: str) -> Any:
    """Lets pickle find that class, so that the error can leave a worker process."""
    if name != "OutOfMemoryError":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module("torch")
    return _out_of_memory()


CUPY: Library = _CuPy()
PYTORCH: Library = _PyTorch()
