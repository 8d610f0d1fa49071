"""A search for nearest neighbours, for any device: its metric, its types and its checks."""

import enum
import operator
from typing import Any

import numpy as np

from .call import DType
from .dtypes import kind_of, needs_numpy, promote


class Metric(enum.Enum):
    L2 = "l2"
    DOT = "dot"
    COSINE = "cosine"

    # Every call hashes one, and Enum's own hash is Python code.
    __hash__ = object.__hash__


_METRICS = {metric.value: metric for metric in Metric}


def metric_named(name: Any) -> Metric:
    if not isinstance(name, str) or name not in _METRICS:
        raise ValueError(f"nearest: metric must be 'l2', 'dot' or 'cosine', not {name!r}")
    return _METRICS[name]


def checked_k(queries: tuple[int, ...], points: tuple[int, ...], k: Any) -> int:
    """Raises unless operands of these shapes can be searched for that many neighbours."""
    if len(queries) != 2 or len(points) != 2:
        raise ValueError(
            f"nearest: queries and points must be matrices with a vector in each row, not of "
            f"shapes {queries} and {points}; pass x[None] for a single vector"
        )
    if queries[1] != points[1]:
        raise ValueError(f"nearest: queries have width {queries[1]} but points have {points[1]}")
    try:
        count = operator.index(k)
    except TypeError:
        raise TypeError(f"nearest: k must be an integer, not {type(k).__name__}") from None
    if not 1 <= count <= points[0]:
        raise ValueError(f"nearest: k must be from 1 to the {points[0]} points, not {count}")
    return count


def product_dtype(queries: DType, points: DType) -> DType:
    """The type in which the product estimates the scores."""
    for name, dtype in (("queries", queries), ("points", points)):
        if kind_of(dtype) not in "biuf" or needs_numpy(dtype):
            raise TypeError(
                f"nearest: {name} have dtype {dtype}; it takes real numbers of up to 64 bits"
            )
    return promote(np.dtype(np.float32), queries, points)


def score_dtype(queries: DType, points: DType) -> DType:
    """Integers get float64, in which their scores are exact."""
    dtype = product_dtype(queries, points)
    return dtype if "f" in (kind_of(queries), kind_of(points)) else np.dtype(np.float64)
