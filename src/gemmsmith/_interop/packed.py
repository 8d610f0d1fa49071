"""A constant right operand, copied once into the panels that the kernels read."""

from typing import Any, Self

import numpy as np

from .. import _runtime
from .._core.call import LABELLED, PACKED, STORED_PANEL_BYTES
from .._core.dtypes import kind_of, needs_numpy
from .conversion import as_numpy
from .meaning import Axis, axes_of, is_instance

_LINE = 64


class Packed(_runtime.Wrapper):
    """A copy of a matrix, laid out to be the `b` of `matmul` or `gemm`. `gs.pack` makes one.

    Anywhere else it stands for the plain matrix, which `np.asarray` gives back.
    """

    # `_array` has the matrix's shape and dtype, and the panels' address.
    __slots__ = ("_axes", "_panels")
    __module__ = "gemmsmith"
    _axes: tuple[Axis, ...]
    _panels: np.ndarray

    def __new__(cls, b: Any, /, _axes: tuple[Axis, ...] = ()) -> Self:
        if is_instance(b, "cupy", "ndarray") or getattr(b, "is_cuda", False):
            raise TypeError("pack: b is on a GPU, where packing gains nothing; pass it as it is")
        matrix = as_numpy(b)
        if matrix.ndim != 2:
            raise ValueError(f"pack: b must be a matrix, but has shape {matrix.shape}")
        if kind_of(matrix.dtype) not in "biufc" or needs_numpy(matrix.dtype):
            raise TypeError(f"pack: there are no kernels for dtype {matrix.dtype}")
        panels = _in_panels(matrix)
        outline = np.ndarray(matrix.shape, panels.dtype, panels, strides=(0, 0))
        axes = _axes or axes_of(b)
        self = super().__new__(cls, outline, PACKED | (LABELLED if axes else 0))
        self._axes, self._panels = axes, panels
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def ndim(self) -> int:
        return 2

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._panels.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a Packed cannot become an array without a copy")
        (k, n), (count, _, width) = self.shape, self._panels.shape
        rows = self._panels[:, :k].swapaxes(0, 1).reshape(k, count * width)
        return np.array(rows[:, :n], dtype, order="C")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, Packed) for x in kwargs.get("out", ())):
            raise TypeError("a Packed is an input; it cannot be `out`")
        if ufunc is np.matmul and method == "__call__" and kwargs.keys() <= {"out"}:
            return _runtime.matmul(*inputs, *kwargs.get("out", ()))
        arrays = [np.asarray(x) if isinstance(x, Packed) else x for x in inputs]
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __matmul__(self, other: Any) -> Any:
        return _runtime.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _runtime.matmul(other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (np.asarray(self), self._axes)

    def __repr__(self) -> str:
        return f"<gemmsmith.Packed of {self.dtype} {self.shape}>"


def pack(b: Any) -> Packed:
    """Copies a matrix that will be the right operand of many products, so that they need not."""
    return b if isinstance(b, Packed) else Packed(b)


def _in_panels(matrix: np.ndarray) -> np.ndarray:
    """Panel, row, column. Zeros fill the last panel, and there is always one element."""
    dtype = matrix.dtype if matrix.dtype.isnative else matrix.dtype.newbyteorder("=")
    (k, n), width = matrix.shape, STORED_PANEL_BYTES // dtype.itemsize
    shape = (max(1, -(-n // width)), max(1, k), width)
    size = shape[0] * shape[1] * STORED_PANEL_BYTES
    memory = np.zeros(size + _LINE, np.uint8)
    start = -memory.ctypes.data % _LINE
    panels = memory[start : start + size].view(dtype).reshape(shape)
    for panel, left in zip(panels, range(0, n, width), strict=False):
        panel[:k, : n - left] = matrix[:, left : left + width]
    panels.flags.writeable = False
    return panels
