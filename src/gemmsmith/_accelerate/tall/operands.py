"""Which arrays the functions for tall matrices take."""

from typing import Any

import numpy as np

from . import passes

EPS = float(np.finfo(float).eps)
_DTYPES = frozenset(map(np.dtype, ("f4", "f8", "c8", "c16", "i1", "i2", "i4", "i8")))


def is_plain(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype in _DTYPES and not x.dtype.metadata


def is_tall(a: np.ndarray, more_cols: int = 0) -> bool:
    """Whether we should win, though LAPACK still gets a triangle for each lane."""
    if not (is_plain(a) and a.ndim == 2 and a.size):
        return False
    machine, cols = passes.machine(), a.shape[1] + more_cols
    tuned, lanes = machine.tuned.tall, machine.family.vector_bytes // 8
    is_long = len(a) >= max(tuned.min_rows, tuned.min_rows_per_triangle_row * lanes * cols)
    return is_long and a.size >= tuned.min_elements and cols <= tuned.max_cols_per_lane * lanes


def least_squares_operands(
    a: np.ndarray, b: Any, cutoff: Any
) -> tuple[np.ndarray, np.ndarray] | None:
    """Both as matrices, and both complex if either is."""
    if not (is_plain(b) and b.ndim in (1, 2) and b.size and len(b) == len(a)):
        return None
    b = b[:, None] if b.ndim == 1 else b
    # The kernels factorize b's columns too, which a great many would not repay.
    if not is_tall(a, b.shape[1]) or b.shape[1] > 2 * a.shape[1] + 8:
        return None
    if not (
        cutoff is None
        or (isinstance(cutoff, float | int | np.floating) and -1e300 < cutoff < 1e300)
    ):
        return None
    if "c" in (a.dtype.kind, b.dtype.kind):
        a, b = [x.astype(np.result_type(x, np.complex64), copy=False) for x in (a, b)]
    return a, b


def real_type(dtype: Any) -> Any:
    return np.dtype(np.dtype(dtype).char.lower())
