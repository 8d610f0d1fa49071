"""Dask arrays from tasks, with `array.query-planning` or without."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph


def with_final_keys(array: da.Array) -> da.Array:
    """So that tasks may name its blocks. Query planning renames an array as it optimises it."""
    return array.optimize() if _is_planned(array) else array


def array_of(
    name: str,
    tasks: dict[Any, Any],
    inputs: Sequence[da.Array],
    chunks: Sequence[Any],
    meta: Any,
) -> da.Array:
    """Its blocks are the tasks of that name. The inputs must have their final keys."""
    if not _is_planned(inputs[0]):
        graph = HighLevelGraph.from_collections(name, tasks, dependencies=inputs)
        return da.Array(graph, name, tuple(chunks), meta=meta)

    # Dask has no public way to make such an array from tasks. This is what `persist` makes.
    from dask.array._array_expr._io import FromGraph

    layer = {key: task for array in inputs for key, task in array.__dask_graph__().items()}
    keys = [key for key in tasks if key[0] == name]
    # The name stands for all the tasks, which Dask would otherwise hash with their data.
    token = tokenize(name)
    return da.Array(FromGraph(layer | tasks, meta, tuple(chunks), keys, name, _determ_token=token))


def _is_planned(array: da.Array) -> bool:
    return hasattr(array, "expr")
