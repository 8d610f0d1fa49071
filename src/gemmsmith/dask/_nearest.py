"""Nearest neighbours among points that are spread over blocks."""

import functools
import itertools
import math
import operator
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from .._api import search
from .._core.search import Metric, checked_k, metric_named, score_dtype
from ._arrays import array_of, with_final_keys
from ._blocks import WAY_OUT
from ._graph import Key, Task, block_function, block_options
from ._operands import lazy

Found = tuple[np.ndarray, np.ndarray]  # scores and indices

_FAN_IN = 16  # shortlists are small, so a worker can hold many


def nearest(
    queries: Any, points: Any, /, k: int = 1, *, metric: str = "l2"
) -> tuple[da.Array, da.Array]:
    """`gs.nearest`, lazily. Each block of points is searched where it lies, for the same answer."""
    search.require_on_cpu(
        *(da.utils.meta_from_array(x) if isinstance(x, da.Array) else x for x in (queries, points))
    )
    search.require_same_columns(queries, points)
    queries, points = lazy(queries), lazy(points)
    if any(map(math.isnan, (*queries.shape[1:], *points.shape))):
        raise ValueError(f"nearest: the width and the number of points must be known; {WAY_OUT}")
    k, ranking = checked_k(queries.shape, points.shape, k), metric_named(metric)
    dtype = score_dtype(queries.dtype, points.dtype)
    queries, points = (
        with_final_keys(x if x.numblocks[1] == 1 else x.rechunk({1: -1})) for x in (queries, points)
    )

    token = tokenize(queries, points, k, metric, block_options())
    name, tasks = f"gemmsmith-nearest-{token}", dict[Key, Task]()
    sizes = points.chunks[0]
    searches = {
        j: block_function(_search_block, k=min(k, size), metric=metric, first=end - size)
        for j, (size, end) in enumerate(zip(sizes, itertools.accumulate(sizes), strict=True))
        if size
    }
    merge = functools.partial(_merged, k=k, is_largest_best=ranking is not Metric.L2)
    for i in range(queries.numblocks[0]):
        level: list[Task] = [
            (function, (queries.name, i, 0), (points.name, j, 0))
            for j, function in searches.items()
        ]
        while len(level) > 1:
            keys = [(f"gemmsmith-shortlist-{token}", len(tasks) + x) for x in range(len(level))]
            tasks.update(zip(keys, level, strict=True))
            level = [(merge, *keys[x : x + _FAN_IN]) for x in range(0, len(keys), _FAN_IN)]
        tasks[name, i] = level[0]
    # Each of its blocks is a pair of arrays, which only the tasks below read.
    pairs = array_of(name, tasks, (queries, points), queries.chunks[:1], np.empty(0, object))

    def part(label: str, position: int, dtype: Any) -> da.Array:
        own = f"gemmsmith-{label}-{token}"
        blocks = range(queries.numblocks[0])
        layer = {(own, i, 0): (operator.itemgetter(position), (pairs.name, i)) for i in blocks}
        return array_of(own, layer, [pairs], (queries.chunks[0], (k,)), np.empty((0, 0), dtype))

    return part("scores", 0, dtype), part("indices", 1, np.int64)


def _search_block(queries: Any, points: Any, *, k: int, metric: str, first: int) -> Found:
    scores, indices = search.nearest(queries, points, k, metric=metric)
    return scores, indices + first


def _merged(*shortlists: Found, k: int, is_largest_best: bool) -> Found:
    """They come in the order of their points, so a stable sort gives ties to the lowest index."""
    scores, indices = (np.concatenate(x, axis=1) for x in zip(*shortlists, strict=True))
    best = np.argsort(-scores if is_largest_best else scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, best, 1), np.take_along_axis(indices, best, 1)
