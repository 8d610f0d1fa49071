"""Lazy transposes and conjugates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import CONJUGATED, LABELLED
from . import tensors
from .conversion import as_numpy, is_cupy_array, is_device_array, is_tensor
from .meaning import LabelledAxis, axes_of

_OWN_UFUNCS = {np.add: _runtime.add, np.subtract: _runtime.subtract, np.matmul: _runtime.matmul}
_OWN_CUPY_KERNELS = {"cupy_add": _runtime.add, "cupy_subtract": _runtime.subtract}
_OWN_TORCH_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": _runtime.add,
    "sub": _runtime.subtract,
    "matmul": _runtime.matmul,
    "add_": lambda x, y: _runtime.add(x, y, x),
    "sub_": lambda x, y: _runtime.subtract(x, y, x),
}


class View(_runtime.Wrapper):
    """An array, perhaps conjugated, that has not been copied.

    `matrix_transpose`, `conj` and `adjoint` make one. Its `+`, `-` and `@` are gemmsmith's and
    return plain arrays.
    """

    __slots__ = ("_axes",)
    __module__ = "gemmsmith"
    _axes: tuple[LabelledAxis, ...]  # set only if the source had labels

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
        source = self._array
        may_share = is_tensor(source) and source.is_cpu and not copy
        array = tensors.exported(source) if may_share else as_numpy(source)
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
        return _call_without_views(getattr(ufunc, method), inputs, kwargs, is_cupy_array)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        """CuPy's `x += view` comes here, not to `__array_ufunc__`."""
        if any(isinstance(x, View) for x in (*args[kernel.nin :], kwargs.get("out"))):
            raise TypeError("a View is an input; it cannot be `out`")
        if kernel.name in _OWN_CUPY_KERNELS and kwargs.keys() <= {"out"}:
            return _OWN_CUPY_KERNELS[kernel.name](*args, **kwargs)
        return _call_without_views(kernel, args, kwargs, is_cupy_array)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        """Without this, `tensor += view` would bind a new tensor and leave the old one alone."""
        own = _OWN_TORCH_FUNCTIONS.get(getattr(function, "__name__", ""))
        if own and len(args) == 2 and not kwargs:
            return own(*args)
        if kwargs and isinstance(kwargs.get("out"), View):
            raise TypeError("a View is an input; it cannot be `out`")
        return _call_without_views(function, args, kwargs or {}, is_tensor)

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
        return View, (self._array, self._flags), (None, {"_axes": axes_of(self)})

    def __repr__(self) -> str:
        conjugated = ", conjugated" if self._flags & CONJUGATED else ""
        return f"<gemmsmith.View of {self.dtype} {self.shape}{conjugated}>"


def matrix_transpose(a: Any) -> View:
    """The transpose of each matrix in `a`, without a copy."""
    return _view(a, 0, transposes=True)


def conj(a: Any) -> View:
    """The complex conjugate of `a`, without a copy."""
    return _view(a, CONJUGATED, transposes=False)


def adjoint(a: Any) -> View:
    """The conjugate transpose of each matrix in `a`, without a copy."""
    return _view(a, CONJUGATED, transposes=True)


def _view(a: Any, conjugation: int, transposes: bool) -> View:
    array, flags = _unwrapped(a)
    array, flags = _transposed(array) if transposes else array, flags ^ conjugation
    if type(a) is np.ndarray or not (axes := axes_of(a)):
        return View(array, flags)
    view = View(array, flags | LABELLED)
    view._axes = (*axes[:-2], axes[-1], axes[-2]) if transposes else axes
    return view


def _unwrapped(a: Any) -> tuple[Any, int]:
    if type(a) is np.ndarray:
        return a, 0
    if isinstance(a, View):
        return a._array, a._flags
    return (a if is_device_array(a) else as_numpy(a)), 0


def _call_without_views(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_native: Callable[[Any], bool]
) -> Any:
    """Views of the function's own kind of array stay that kind; the rest become NumPy's."""

    def plain(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(plain, x))
        if not isinstance(x, View):
            return x
        if not is_native(x._array):
            return np.asarray(x)
        return x._array.conj() if x._flags & CONJUGATED else x._array

    return function(*plain(args), **{name: plain(x) for name, x in kwargs.items()})


def _transposed(array: Any) -> Any:
    if array.ndim < 2:
        raise ValueError(
            f"a transpose needs at least two dimensions, but the shape is {tuple(array.shape)}"
        )
    return array.swapaxes(-1, -2)
