"""Which of NumPy's products to take. No clock is read, so a program repeats its bits."""

import math
from collections.abc import Sequence

from .._core.call import FROM_NUMPY, DType
from .._core.operands import A, B

Sizes = tuple[int, ...]
# As the runtime describes an array. Building a Call would take longer than many a product.
_Array = tuple[DType, Sizes, Sizes, int]

# With every size at least this, a product is what BLAS is tuned for.
_BLAS_SIZE = 128
BULKY = FROM_NUMPY << 2  # among the aliases of a call of such sizes, with forward strides

# Planning a shape takes about a tenth of this, so a briefer product repays it only by repeating.
_BRIEF_NANOSECONDS = 5e6
_MOST_BRIEF_SHAPES = 256
_brief_shapes: set[tuple[Sizes, Sizes]] = set()


def expects_gain(arrays: Sequence[_Array]) -> bool:
    (a_dtype, a, *_), (b_dtype, b, *_) = arrays[A], arrays[B]
    if 0 in a or 0 in b:
        return False
    if a_dtype != b_dtype or not all(map(_suits_blas, filter(None, arrays))):
        return True
    # A size of one does not count: BLAS already runs dots and wide matrices by vectors at the
    # speed of memory. An outer product is another matter, which NumPy does not give to BLAS.
    m, k, n = _core_sizes(a, b)
    return k < _BLAS_SIZE or 1 < m < _BLAS_SIZE or 1 < n < _BLAS_SIZE


def is_one_too_many(a: Sizes, b: Sizes, dtype: DType) -> bool:
    """Whether a program of ever new shapes has used up the time allowed for planning brief ones."""
    is_spent = len(_brief_shapes) >= _MOST_BRIEF_SHAPES
    return is_spent and (a, b) not in _brief_shapes and _is_brief(a, b, dtype)


def count_as_planned(a: Sizes, b: Sizes, dtype: DType) -> None:
    if _is_brief(a, b, dtype):
        _brief_shapes.add((a, b))


def _is_brief(a: Sizes, b: Sizes, dtype: DType) -> bool:
    """By a rough estimate of NumPy's time: a call for each matrix, its traffic and arithmetic."""
    m, k, n = _core_sizes(a, b)
    count = max(math.prod(a[:-2]), math.prod(b[:-2]))
    each = 50 + (m * k + k * n + m * n) / 2 + m * n * k / (32 if dtype.char in "fdFD" else 1)
    return count * each < _BRIEF_NANOSECONDS


def _core_sizes(a: Sizes, b: Sizes) -> tuple[int, int, int]:
    return a[-2] if len(a) > 1 else 1, a[-1], b[-1] if len(b) > 1 else 1


def _suits_blas(array: _Array) -> bool:
    dtype, shape, strides, _ = array
    steps = strides[-2:] if len(shape) > 1 and 1 not in shape[-2:] else ()
    is_dense = not steps or (dtype.itemsize in steps and min(steps) > 0)
    return is_dense and dtype.char in "fdFD" and dtype.isnative
