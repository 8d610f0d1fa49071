"""Lazy products and sums of Dask arrays, whose blocks run on gemmsmith."""

try:
    import dask.array as _  # noqa: F401
except ImportError as error:
    raise ImportError("gemmsmith.dask needs Dask: pip install 'gemmsmith[dask]'") from error

from ._contractions import einsum, tensordot
from ._functions import geam, gram, matmul
from ._nearest import nearest

__all__ = ["einsum", "geam", "gram", "matmul", "nearest", "tensordot"]
