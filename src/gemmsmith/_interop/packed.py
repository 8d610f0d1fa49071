"""A constant right operand, copied once into the panels that the kernels read."""

from typing import Any, Self

import numpy as np

from .. import _runtime
from .._core.call import LABELLED, PACKED, QUANTIZED, ROUNDS_ROWS
from .._core.dtypes import kind_of, needs_numpy
from .._core.storage import SCALES, Storage, storage_of
from .conversion import as_numpy
from .meaning import LabelledAxis, axes_of, is_instance
from .quantization import in_groups, levels_and_scales, out_of_groups

_LINE = 64


class Packed(_runtime.Wrapper):
    """A copy of a matrix, made by `pack` or `quantize` to be the `b` of `matmul` or `gemm`.

    Anywhere else it stands for the plain matrix, which `np.asarray` gives back.
    """

    # `_array` has the matrix's shape and dtype, and the panels' address.
    __slots__ = ("_axes", "_panels", "_scales")
    __module__ = "gemmsmith"
    _axes: tuple[LabelledAxis, ...]
    _panels: np.ndarray  # panel, row, column
    _scales: np.ndarray | None

    def __new__(cls, b: Any, /, _axes: tuple[LabelledAxis, ...] = ()) -> Self:
        matrix = _as_matrix(b, "pack")
        if kind_of(matrix.dtype) not in "biufc" or needs_numpy(matrix.dtype):
            raise TypeError(f"pack: there are no kernels for dtype {matrix.dtype}")
        return cls._of(matrix, None, False, _axes or axes_of(b))

    @classmethod
    def _of(
        cls,
        matrix: np.ndarray,
        scales: np.ndarray | None,
        rounds_rows: bool,
        axes: tuple[LabelledAxis, ...],
    ) -> Self:
        """With scales, `matrix` holds the levels. Pickles name this method."""
        flags = PACKED | LABELLED * bool(axes)
        if not matrix.dtype.isnative:
            matrix = matrix.astype(matrix.dtype.newbyteorder("="))
        dtype, address = matrix.dtype, 0
        if scales is not None:
            scales = np.array(scales, SCALES)
            flags |= QUANTIZED | ROUNDS_ROWS * rounds_rows
            dtype, address = SCALES, scales.ctypes.data
        storage = storage_of(dtype, matrix.shape, flags)
        memory, panels = _stored(in_groups(matrix) if rounds_rows else matrix, storage)
        outline = np.ndarray(matrix.shape, dtype, memory, strides=(0, 0))
        self = super().__new__(cls, outline, flags, address)
        self._axes, self._panels, self._scales = axes, panels, scales
        return self

    def _elements(self) -> np.ndarray:
        """The matrix, or its levels if it is quantised."""
        (k, n), (count, rows, width) = self.shape, self._panels.shape
        matrix = self._panels.swapaxes(0, 1).reshape(rows, count * width)[:, :n]
        return out_of_groups(matrix, k) if self._flags & ROUNDS_ROWS else matrix

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def ndim(self) -> int:
        return 2

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._array.dtype
        return dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a Packed cannot become an array without a copy")
        matrix = self._elements()
        return np.array(matrix if self._scales is None else matrix * self._scales, dtype, order="C")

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
        if self._scales is None:
            return Packed, (np.asarray(self), self._axes)
        rounds_rows = bool(self._flags & ROUNDS_ROWS)
        return Packed._of, (self._elements(), self._scales, rounds_rows, self._axes)

    def __repr__(self) -> str:
        held = "" if self._scales is None else ", in int8"
        rounding = " with activations" if self._flags & ROUNDS_ROWS else ""
        return f"<gemmsmith.Packed of {self.dtype} {self.shape}{held}{rounding}>"


def pack(b: Any) -> Packed:
    """Copies a matrix that will be the right operand of many products, so that they need not."""
    return b if isinstance(b, Packed) else Packed(b)


def quantize(b: Any, /, *, activations: bool = False) -> Packed:
    """Packs a matrix in int8, with a scale for each column. It stands for a float32 matrix.

    With `activations`, each product also rounds the rows of `a` to int8, and multiplies integers.
    """
    if not isinstance(activations, bool | np.bool_):
        raise TypeError(f"quantize: activations must be True or False, not {activations!r}")
    levels, scales = levels_and_scales(_as_matrix(b, "quantize"), activations)
    return Packed._of(levels, scales, bool(activations), axes_of(b))


def _as_matrix(b: Any, function: str) -> np.ndarray:
    if is_instance(b, "cupy", "ndarray") or getattr(b, "is_cuda", False):
        raise TypeError(f"{function}: b is on a GPU, where packing gains nothing; pass it as it is")
    matrix = as_numpy(b)
    if matrix.ndim != 2:
        raise ValueError(f"{function}: b must be a matrix, but has shape {matrix.shape}")
    return matrix


def _stored(matrix: np.ndarray, storage: Storage) -> tuple[np.ndarray, np.ndarray]:
    """Aligned memory, and the panels in it. Zeros fill the last, and a vector's room follows."""
    rows, n = matrix.shape
    width = storage.width or max(n, 1)
    count, panel_bytes = -(-n // width), rows * width * matrix.itemsize
    memory = np.zeros(count * panel_bytes + 2 * _LINE, np.uint8)
    memory = memory[-memory.ctypes.data % _LINE :]
    strides = panel_bytes, storage.row, storage.col
    panels = np.ndarray((count, rows, width), matrix.dtype, memory, strides=strides)
    for panel, left in zip(panels, range(0, n, width), strict=True):
        panel[:, : n - left] = matrix[:, left : left + width]
    memory.flags.writeable = panels.flags.writeable = False
    return memory, panels
