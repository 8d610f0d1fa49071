"""matmul, gram and geam for Dask arrays."""

from typing import Any

import dask
import dask.array as da

from .. import _runtime
from .._interop.conversion import is_weak_scalar
from . import _blocks
from ._chunks import INNER, aligned, stack_axes
from ._graph import Graph, block_function, block_of, meta_like
from ._operands import lazy, result_dtype


def matmul(a: Any, b: Any, /, *, dtype: Any = None) -> da.Array:
    """`gs.matmul`, lazily. Partial products along the inner dimension are summed as a tree."""
    a, b = lazy(a), lazy(b)
    dtype = result_dtype(_runtime.matmul, a, b, dtype=dtype)
    if a.ndim == b.ndim == 1:  # so that every partial result is an array
        return matmul(a[None], b, dtype=dtype)[0]
    rows, cols = ["m"] * (a.ndim > 1), ["n"] * (b.ndim > 1)
    a_axes = [*stack_axes(a.ndim - 2), *rows, INNER]
    b_axes = [*stack_axes(b.ndim - 2), INNER, *cols]
    chunks, (a, b), unchecked = aligned((a, a_axes), (b, b_axes))
    axes = [*stack_axes(max(a.ndim, b.ndim) - 2), *rows, *cols]
    depth = len(chunks[INNER])

    graph = Graph("matmul", (a, b), [chunks[axis] for axis in axes], depth, dtype)
    multiply = block_function(_runtime.matmul, unchecked, dtype=graph.term_dtype)
    for index in graph.indices():
        terms = []
        for k in range(depth):
            at = dict(zip([*axes, INNER], [*index, k], strict=True))
            left, right = (tuple(at[axis] for axis in x) for x in (a_axes, b_axes))
            terms.append((multiply, block_of(a, left), block_of(b, right)))
        graph.set_block(index, terms)
    return graph.array()


def gram(a: Any, /, *, weights: Any = None, dtype: Any = None) -> da.Array:
    """`gs.gram`, lazily. Blocks below the diagonal are mirrored, so it is Hermitian to the bit."""
    a, weights = lazy(a), None if weights is None else lazy(weights)
    dtype = result_dtype(_runtime.gram, a, weights=weights, dtype=dtype)
    operands = [(a, [*stack_axes(a.ndim - 2), INNER, "n"])]
    if weights is not None:
        operands.append((weights, [*stack_axes(weights.ndim - 1), INNER]))
    chunks, inputs, unchecked = aligned(*operands)
    axes = [*stack_axes(len(chunks) - 2), "n", "n"]
    depth = len(chunks[INNER])

    graph = Graph("gram", inputs, [chunks[axis] for axis in axes], depth, dtype)
    diagonal = block_function(_blocks.diagonal_gram, unchecked, dtype=graph.term_dtype)
    cross = block_function(_blocks.cross_gram, unchecked, dtype=graph.term_dtype)
    mirror = block_function(_blocks.mirror)
    for index in graph.indices():
        *stack, i, j = index
        if i > j:
            graph.set_block(index, [(mirror, graph.key((*stack, j, i)))])
            continue
        terms = [
            (
                diagonal if i == j else cross,
                *(block_of(inputs[0], (*stack, k, column)) for column in (i, j)),
                *(block_of(weights, (*stack, k)) for weights in inputs[1:]),
            )
            for k in range(depth)
        ]
        graph.set_block(index, terms)
    return graph.array()


def geam(a: Any, b: Any = None, /, *, alpha: Any = 1, beta: Any = 1, dtype: Any = None) -> da.Array:
    """`gs.geam`, lazily. `alpha` and `beta` are plain numbers."""
    if dask.is_dask_collection(alpha) or dask.is_dask_collection(beta):
        raise TypeError("geam: alpha and beta must be numbers; call compute() on a Dask scalar")
    # A Python number beside an array stays one, so that it takes the array's dtype.
    b = b if b is None or is_weak_scalar(b) else lazy(b)
    a = a if is_weak_scalar(a) and isinstance(b, da.Array) else lazy(a)
    result = result_dtype(_runtime.geam, a, b, alpha=alpha, beta=beta, dtype=dtype)

    operands = [(x, stack_axes(x.ndim)) for x in (a, b) if isinstance(x, da.Array)]
    chunks, arrays, unchecked = aligned(*operands)
    recut = iter(arrays)
    pairs = [
        (next(recut), stack_axes(x.ndim)) if isinstance(x, da.Array) else (x, None) for x in (a, b)
    ]
    return da.blockwise(
        block_function(_runtime.geam, unchecked, alpha=alpha, beta=beta, dtype=dtype),
        stack_axes(len(chunks)),
        *(x for pair in pairs for x in pair),
        token="gemmsmith-geam",
        align_arrays=False,
        adjust_chunks=chunks,
        meta=meta_like(arrays[0], len(chunks), result),
    )
