"""Recognises other libraries' arrays without importing those libraries."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.call import DType
from . import tensors
from .meaning import column_dtypes, is_instance, is_pandas, require_no_meaning

_NUMPYS_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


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
        return tensors.as_array(x)
    require_no_meaning(x)
    if x is None:
        raise TypeError("None is not an array")
    if is_pandas(x):
        return _from_pandas(x)
    if hasattr(x, "__dlpack__") and not any(hasattr(x, name) for name in _NUMPYS_PROTOCOLS):
        try:
            return np.from_dlpack(x)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"NumPy cannot read this {type(x).__name__} through DLPack ({error}); "
                "pass torch.from_dlpack(x) or cupy.from_dlpack(x)"
            ) from error
    return np.asarray(x)


def _from_pandas(x: Any) -> np.ndarray:
    """pandas itself turns nullable columns, and numbers beside bools, into objects."""
    own = column_dtypes(x)
    dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in own}
    if not dtypes or not all(isinstance(d, np.dtype) and d.kind in "biufc" for d in dtypes):
        return np.asarray(x)
    dtype = np.result_type(*dtypes)
    if all(isinstance(d, np.dtype) for d in own) or not np.asarray(x.isna()).any():
        return np.asarray(x.to_numpy(dtype))
    dtype = dtype if dtype.kind in "fc" else np.dtype(np.float64)
    return np.asarray(x.to_numpy(dtype, na_value=np.nan))


def as_dtype(dtype: Any) -> DType:
    return tensors.numpy_dtype(dtype) if is_instance(dtype, "torch", "dtype") else np.dtype(dtype)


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
