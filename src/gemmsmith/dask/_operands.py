"""Operands as Dask arrays, checked before anything is computed."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from .._api.plans.binding import bind
from .._core.call import Array, Call, DType
from .._core.contraction.network import Network, network_of
from .._core.contraction.spec import Spec
from .._core.lowering import lower
from .._interop.conversion import as_numpy, is_device_array
from .._interop.operands import on_host
from ._blocks import WAY_OUT

# Stands for a length that Dask does not know yet. It is no likely length, so it equals only itself.
_UNKNOWN = 1_000_003


def lazy(x: Any) -> da.Array:
    if isinstance(x, Delayed):
        raise TypeError("a Delayed has no shape or dtype; pass dask.array.from_delayed(x, ...)")
    if dask.is_dask_collection(x):
        array = da.asanyarray(x)
        if not is_device_array(block := da.utils.meta_from_array(array)):
            as_numpy(block)  # refuses masked and sparse blocks now, and not on a worker
    else:
        x = as_numpy(x)
        array = da.from_array(x, chunks=-1 if x.dtype.hasobject else "auto")
    return array


def result_dtype(function: Callable[..., Any], *args: Any, **keywords: Any) -> DType:
    """Raises what the function would raise for NumPy arrays of these shapes and dtypes."""
    hollow = bind(function, *map(_hollow, args), **{k: _hollow(x) for k, x in keywords.items()})
    with _naming_unknown_lengths():
        return lower(Call.of(on_host(hollow))).dtype


def network_for(spec: Spec, operands: list[da.Array]) -> Network:
    """Raises what the contraction would raise for NumPy arrays of these shapes and dtypes."""
    arrays = tuple(Array(x.dtype, _shape(x), (0,) * x.ndim) for x in operands)
    with _naming_unknown_lengths():
        return network_of(Call(spec.function, arrays, spec=spec))


@contextlib.contextmanager
def _naming_unknown_lengths() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if str(_UNKNOWN) not in str(error):
            raise
        message = str(error).replace(str(_UNKNOWN), "nan")
        raise ValueError(f"{message}; {WAY_OUT}") from None


def _hollow(x: Any) -> Any:
    if not isinstance(x, da.Array):
        return x
    return np.broadcast_to(np.empty((), x.dtype), _shape(x))


def _shape(x: da.Array) -> tuple[int, ...]:
    return tuple(_UNKNOWN if math.isnan(size) else size for size in x.shape)
