"""Recognises other libraries' arrays without importing those libraries."""

import sys
from typing import Any

import numpy as np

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


def is_device_array(x: object) -> bool:
    """Whether `x` is a CuPy array or a PyTorch tensor, which come back as their own kind."""
    return is_instance(x, "cupy", "ndarray") or is_instance(x, "torch", "Tensor")


def as_numpy(x: Any) -> np.ndarray:
    for (module, name), reason in _REFUSED.items():
        if is_instance(x, module, name):
            raise TypeError(reason)
    if x is None:
        raise TypeError("None is not an array")
    return np.asarray(x)
