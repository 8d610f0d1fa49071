"""Lazy transposes and conjugates."""

from typing import Any

import numpy as np

from . import _runtime
from ._call import CONJUGATED
from ._conversion import as_numpy, is_device_array

_OWN_UFUNCS = {np.add: _runtime.add, np.subtract: _runtime.subtract, np.matmul: _runtime.matmul}


class View(_runtime.Wrapper):
    """An array, perhaps conjugated, that has not been copied.

    `matrix_transpose`, `conj` and `adjoint` make one. Its `+`, `-` and `@` are gemmsmith's and
    return plain arrays.
    """

    __slots__ = ()
    __module__ = "gemmsmith"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self._array.dtype

    @property
    def mT(self) -> "View":
        return matrix_transpose(self)

    @property
    def mH(self) -> "View":
        return adjoint(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.asarray(self._array)
        if self._flags & CONJUGATED and array.dtype.kind in "cO":
            if copy is False:
                raise ValueError("a conjugated View cannot become an array without a copy")
            return np.asarray(np.conjugate(array), dtype)
        return np.array(array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, View) for x in kwargs.get("out", ())):
            raise TypeError("a View is an input; it cannot be `out`")
        if method == "__call__" and ufunc in _OWN_UFUNCS:
            if ufunc is np.matmul and "out" in kwargs and kwargs.get("axes") == [(-2, -1)] * 3:
                del kwargs["axes"]  # how `x @= view` spells the default
            if kwargs.keys() <= {"out"}:
                return _OWN_UFUNCS[ufunc](*inputs, *kwargs.get("out", ()))
        arrays = [np.asarray(x) if isinstance(x, View) else x for x in inputs]
        if isinstance(kwargs.get("where"), View):
            kwargs["where"] = np.asarray(kwargs["where"])
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __add__(self, other: Any) -> Any:
        return _runtime.add(self, other)

    def __radd__(self, other: Any) -> Any:
        return _runtime.add(other, self)

    def __sub__(self, other: Any) -> Any:
        return _runtime.subtract(self, other)

    def __rsub__(self, other: Any) -> Any:
        return _runtime.subtract(other, self)

    def __matmul__(self, other: Any) -> Any:
        return _runtime.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _runtime.matmul(other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._array, self._flags)

    def __repr__(self) -> str:
        conjugated = ", conjugated" if self._flags & CONJUGATED else ""
        return f"<gemmsmith.View of {self.dtype} {self.shape}{conjugated}>"


def matrix_transpose(a: Any) -> View:
    """The transpose of each matrix in `a`, without a copy."""
    array, flags = _unwrapped(a)
    return View(_transposed(array), flags)


def conj(a: Any) -> View:
    """The complex conjugate of `a`, without a copy."""
    array, flags = _unwrapped(a)
    return View(array, flags ^ CONJUGATED)


def adjoint(a: Any) -> View:
    """The conjugate transpose of each matrix in `a`, without a copy."""
    array, flags = _unwrapped(a)
    return View(_transposed(array), flags ^ CONJUGATED)


def _unwrapped(a: Any) -> tuple[Any, int]:
    if type(a) is np.ndarray:
        return a, 0
    if isinstance(a, View):
        return a._array, a._flags
    return (a if is_device_array(a) else as_numpy(a)), 0


def _transposed(array: Any) -> Any:
    if array.ndim < 2:
        raise ValueError(
            f"a transpose needs at least two dimensions, but the shape is {tuple(array.shape)}"
        )
    return array.swapaxes(-1, -2)
