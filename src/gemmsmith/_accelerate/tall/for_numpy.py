"""What stands in for `np.linalg`'s functions. Each takes NumPy's own first, and gives None to leave
the call to it. NumPy computes in 64 bits, whatever the dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import factorizations
from .operands import EPS, is_tall, least_squares_operands, real_type


def qr(theirs: Callable[..., Any], a: np.ndarray, mode: Any = "reduced") -> Any:
    if not isinstance(mode, str) or mode not in ("reduced", "r"):
        return None
    if not (factorizations.repays(a, has_q=mode != "r") and is_tall(a)):
        return None
    dtype = _result_type(a)
    q = np.empty(a.shape, dtype) if mode == "reduced" else None
    if (r := factorizations.qr(a, EPS, q)) is None:
        return None
    r = r.astype(dtype, "C")
    return r if q is None else _named(theirs, "QRResult")(q, r)


def svd(
    theirs: Callable[..., Any],
    a: np.ndarray,
    full_matrices: Any = True,
    compute_uv: Any = True,
    hermitian: Any = False,
) -> Any:
    if hermitian or (compute_uv and (full_matrices or not factorizations.repays(a))):
        return None
    result = thin_svd(theirs, a, _result_type(a), "C" if compute_uv else None)
    return _named(theirs, "SVDResult")(*result) if compute_uv and result else result


def thin_svd(
    small_svd: Callable[..., Any], a: np.ndarray, dtype: Any, order: Any, divides: bool = True
) -> Any:
    """Of a tall or wide matrix. The vectors get that `order`; without one, there are none."""
    if not is_tall(a.T if (is_wide := a.shape[0] < a.shape[1]) else a):
        return None
    if not order:
        s = factorizations.singular_values(a.T if is_wide else a)
        return s if s is None else s.astype(real_type(dtype))

    def of_transpose(r: np.ndarray) -> Any:  # LAPACK decomposes the L of an LQ, not its transpose
        u, s, vh = small_svd(r.T)
        return vh.T, s, u.T

    long = np.empty(a.shape, dtype, order)
    tall, basis, small = (a.T, long.T, of_transpose) if is_wide else (a, long, small_svd)
    if not (found := factorizations.svd(tall, EPS, basis, small, divides)):
        return None
    s, short = (
        found[0].astype(real_type(dtype)),
        (found[1].T if is_wide else found[1]).astype(dtype, order),
    )
    return (short, s, long) if is_wide else (long, s, short)


def lstsq(theirs: Callable[..., Any], a: np.ndarray, b: Any, rcond: Any = None) -> Any:
    if not (operands := least_squares_operands(a, b, rcond)):
        return None
    rcond = EPS * len(a) if rcond is None else float(rcond)

    def solve(short: np.ndarray, right: np.ndarray) -> Any:
        return theirs(short, right if b.ndim > 1 else right[:, 0], rcond)

    # LAPACK takes any cutoff outside this range for the machine's precision.
    if not (found := factorizations.lstsq(*operands, rcond if 0 < rcond < 1 else 0, EPS, solve)):
        return None
    (x, residues, rank, s), dtype = found, np.result_type(_result_type(a), _result_type(b))
    real = real_type(dtype)
    return factorizations.unless_flagged(
        lambda: (x.astype(dtype), residues.astype(real), rank, s.astype(real))
    )


def _result_type(a: np.ndarray) -> Any:
    return a.dtype if a.dtype.kind in "fc" else np.dtype(np.float64)


def _named(theirs: Any, name: str) -> Any:
    return theirs.__globals__[name]
