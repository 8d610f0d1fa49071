"""`gs.nearest`."""

import functools
from typing import Any

import numpy as np

from .. import _runtime
from .._core.search import checked_k, metric_named, score_dtype
from .._interop import tensors
from .._interop.conversion import as_numpy, device_of, is_tensor
from .._interop.meaning import axes_of, disagreement
from .._interop.operands import unwrapped
from . import by_torch

_INDEX = np.dtype(np.int64)
_score_dtype = functools.lru_cache(maxsize=256)(score_dtype)


def nearest(queries: Any, points: Any, /, k: int = 1, *, metric: str = "l2") -> tuple[Any, Any]:
    """The scores and indices of the `k` best rows of `points` for each row of `queries`.

    `metric` is "l2", the squared distance, or one of the similarities "dot" and "cosine". The
    search is exact. The best comes first, equal scores go to the lowest index, and NaN comes last.
    """
    if type(queries) is not np.ndarray or type(points) is not np.ndarray:
        return _nearest_of_foreign(queries, points, k, metric)
    shape = queries.shape
    k = checked_k(shape, points.shape, k)
    ranking, dtype = metric_named(metric), _score_dtype(queries.dtype, points.dtype)
    scores, indices = np.empty((shape[0], k), dtype), np.empty((shape[0], k), _INDEX)
    if not shape[1]:
        scores[:], indices[:] = 0, np.arange(k)
    elif shape[0]:
        _runtime.run_into(("nearest", ranking), (queries, points), (scores, indices))
    return scores, indices


def require_on_cpu(*operands: Any) -> None:
    for device in map(device_of, operands):
        if device != "cpu":
            raise TypeError(
                f"nearest runs on the CPU only, not on a GPU, and an operand is on {device}; "
                "pass x.cpu() for a tensor, or x.get() for a CuPy array"
            )


def require_same_columns(queries: Any, points: Any) -> None:
    labelled = ("queries", axes_of(queries), "mk"), ("points", axes_of(points), "nk")
    if difference := disagreement(labelled):
        raise ValueError(
            f"nearest: {difference}; align them first, or pass np.asarray(x) to go by position"
        )


def _nearest_of_foreign(queries: Any, points: Any, k: int, metric: str) -> tuple[Any, Any]:
    sources = unwrapped(queries), unwrapped(points)
    require_on_cpu(*sources)
    require_same_columns(queries, points)
    given = [x for x in sources if is_tensor(x)]
    if len({x.dtype for x in given}) > 1:
        raise TypeError(
            f"nearest: queries are {given[0].dtype} but points are {given[1].dtype}; "
            "convert one with x.to(dtype)"
        )
    if by_torch.is_needed(sources):
        return by_torch.search(nearest, queries, points, k, metric)
    scores, indices = nearest(as_numpy(queries), as_numpy(points), k, metric=metric)
    return (tensors.from_array(scores), tensors.from_array(indices)) if given else (scores, indices)
