"""What a worker does to blocks. No function changes its inputs, so any task may be run again."""

from collections.abc import Callable
from typing import Any

from .._api.options import options
from .._core.call import DType
from .._interop.views import adjoint
from .._runtime import add, einsum, geam, gram, matmul

WAY_OUT = "find unknown lengths with compute_chunk_sizes()"

# Two axes that must be equally long, each as a place among a task's blocks and an axis.
AxisPairs = tuple[tuple[tuple[int, int], tuple[int, int]], ...]


def run(
    settings: dict[str, Any],
    unchecked: AxisPairs,
    function: Callable[..., Any],
    *blocks: Any,
    **keywords: Any,
) -> Any:
    for pair in unchecked:
        first, last = (blocks[place].shape[axis] for place, axis in pair)
        if first != last:
            raise ValueError(
                f"an axis of unknown length is cut differently in the operands: a block of "
                f"{first} met one of {last}; {WAY_OUT}"
            )
    with options(**settings):
        return function(*blocks, **keywords)


def diagonal_gram(a: Any, _same: Any, weights: Any = None, *, dtype: DType) -> Any:
    return gram(a, weights=weights, dtype=dtype)


def cross_gram(left: Any, right: Any, weights: Any = None, *, dtype: DType) -> Any:
    if weights is not None:
        right = matmul(weights[..., None, None], right[..., None, :], dtype=dtype)[..., 0, :]
    return matmul(adjoint(left), right, dtype=dtype)


def contract(*blocks: Any, subscripts: str, dtype: DType, optimize: Any) -> Any:
    """The casts were checked when the graph was built."""
    return einsum(subscripts, *blocks, dtype=dtype, casting="unsafe", optimize=optimize)


def mirror(block: Any) -> Any:
    return geam(adjoint(block))


def total(first: Any, *others: Any, dtype: DType) -> Any:
    result = first
    for other in others:
        result = add(result, other, out=None if result is first else result)
    return result if result.dtype == dtype else geam(result, dtype=dtype)
