"""Recognises other libraries' arrays without importing those libraries."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _tensors
from ._call import DType

_REFUSED = {
    ("numpy.ma", "MaskedArray"): "a masked array would lose its mask; pass x.filled(value)",
    ("scipy.sparse", "sparray"): "a sparse array is not supported; pass x.toarray()",
    ("scipy.sparse", "spmatrix"): "a sparse matrix is not supported; pass x.toarray()",
    ("sparse", "SparseArray"): "a sparse array is not supported; pass x.todense()",
    ("dask.array", "Array"): "a Dask array would be computed whole; pass x.compute()",
}


def is_instance(x: object, module: str, name: str) -> bool:
    """A library that is not loaded cannot have made `x`."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def _library_of(kind: type) -> str | None:
    """Which of "torch" and "cupy" has arrays of this type."""
    for module, name in (("torch", "Tensor"), ("cupy", "ndarray")):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return module
    return None


library_of: Callable[[type], str | None] = functools.lru_cache(maxsize=64)(_library_of)


def is_tensor(x: Any) -> bool:
    return library_of(type(x)) == "torch"


def is_cupy_array(x: Any) -> bool:
    return library_of(type(x)) == "cupy"


def is_device_array(x: Any) -> bool:
    """Whether `x` is a CuPy array or a PyTorch tensor, which come back as their own kind."""
    return library_of(type(x)) is not None


def device_of(x: Any) -> str:
    if is_cupy_array(x):
        return f"cuda:{x.data.device_id}"
    return str(x.device) if is_tensor(x) else "cpu"


def as_numpy(x: Any) -> np.ndarray:
    if type(x) is np.ndarray:
        return x
    if (device := device_of(x)) != "cpu":
        way_out = "x.cpu()" if is_tensor(x) else "x.get()"
        raise TypeError(f"an array on {device} cannot be used on the CPU; pass {way_out}")
    if is_tensor(x):
        return _tensors.as_array(x)
    for (module, name), reason in _REFUSED.items():
        if is_instance(x, module, name):
            raise TypeError(reason)
    if x is None:
        raise TypeError("None is not an array")
    return np.asarray(x)


def as_dtype(dtype: Any) -> DType:
    return _tensors.numpy_dtype(dtype) if is_instance(dtype, "torch", "dtype") else np.dtype(dtype)


def is_weak_scalar(x: object) -> bool:
    """Python's own numbers are weak, as in NumPy: they take the arrays' type where they can."""
    return type(x) in (bool, int, float, complex)


def weak_scalar(number: complex, dtypes: list[DType]) -> np.ndarray:
    dtype = max((np.result_type(x, number) for x in dtypes), key=lambda x: x.itemsize, default=None)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(number, dtype)
    except OverflowError as error:
        raise ValueError(f"{number} does not fit in {dtype}") from error
