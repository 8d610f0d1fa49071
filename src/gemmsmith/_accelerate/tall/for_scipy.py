"""What stands in for `scipy.linalg`'s functions, as in for_numpy.py.

SciPy computes in the operands' own precision and returns Fortran's order. Whatever is not finite is
left to it, so `check_finite` has its effect there. `overwrite_a` only ever allows an overwrite.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.linalg import Form
from . import factorizations, passes
from .for_numpy import thin_svd
from .operands import is_plain, is_tall, least_squares_operands, real_type

_TRANSPOSES = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}
_MAX_EXTRA_BYTES = 48 << 20  # beyond what SciPy needs, which works in place where it can


def qr(
    theirs: Callable[..., Any],
    a: np.ndarray,
    overwrite_a: Any = False,
    lwork: Any = None,
    mode: Any = "full",
    pivoting: Any = False,
    check_finite: Any = True,
) -> Any:
    if pivoting or lwork is not None or not _is_one_of(mode, "economic", "r") or not _takes(a):
        return None
    if not (factorizations.repays(a, has_q=mode != "r") and is_tall(a)):
        return None
    if not _are_flags(overwrite_a, check_finite):
        return None
    needed = passes.bytes_for_q(a) + a.nbytes * _is_overwritten(a, overwrite_a)
    if mode == "economic" and needed > _MAX_EXTRA_BYTES:
        return None
    models = _orders(theirs, mode=mode)
    q = np.empty(a.shape, a.dtype, models[0]) if mode == "economic" else None
    if (r := factorizations.qr(a, _eps(a.dtype), q)) is None:
        return None
    padded = np.zeros(a.shape if q is None else r.shape, a.dtype, models[-1])
    padded[: len(r)] = r
    return (padded,) if q is None else (q, padded)


def svd(
    theirs: Callable[..., Any],
    a: np.ndarray,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = "gesdd",
) -> Any:
    if not _are_flags(full_matrices, compute_uv, overwrite_a, check_finite):
        return None
    if not _takes(a) or not _is_one_of(lapack_driver, "gesdd", "gesvd"):
        return None
    if compute_uv:
        # In 32 bits, rounding decides a sign too often for any number of trials to rule it out.
        if full_matrices or a.dtype.char in "fF" or not factorizations.repays(a):
            return None
        their_copy = 0 if _is_overwritten(a, overwrite_a) else a.nbytes
        if (
            not (is_tall(a) or is_tall(a.T))
            or passes.bytes_for_q(a) > their_copy + _MAX_EXTRA_BYTES
        ):
            return None

    def small_svd(r: np.ndarray) -> Any:
        return theirs(r, False, check_finite=False, lapack_driver=lapack_driver)

    order = _orders(theirs, full_matrices=False)[0] if compute_uv else None
    return thin_svd(small_svd, a, a.dtype, order, divides=lapack_driver == "gesdd")


def lstsq(
    theirs: Callable[..., Any],
    a: np.ndarray,
    b: Any,
    cond: Any = None,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = None,
) -> Any:
    if not (lapack_driver is None or _is_one_of(lapack_driver, "gelsd", "gelss")):
        return None
    if not _are_flags(overwrite_a, overwrite_b, check_finite):
        return None
    if not (_takes(a) and _takes(b) and (operands := least_squares_operands(a, b, cond))):
        return None
    dtype = np.result_type(a, b)
    cutoff = _eps(dtype) if cond is None else float(cond)

    def solve(short: np.ndarray, right: np.ndarray) -> Any:
        short, right = short.astype(dtype), (right if b.ndim > 1 else right[:, 0]).astype(dtype)
        return factorizations.unless_flagged(
            lambda: theirs(short, right, cond, False, False, False, lapack_driver)
        )

    if not 0 < cutoff < 1 or (
        lapack_driver is None and getattr(theirs, "default_lapack_driver", "") == "gelsy"
    ):
        return None
    return factorizations.lstsq(*operands, cutoff, _eps(dtype), solve)


def solve_triangular(
    theirs: Callable[..., Any],
    a: np.ndarray,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    if not _has_many_sides(a, b, check_finite) or type(trans) not in (int, str):
        return None
    if (how := _TRANSPOSES.get(trans)) is None or not _are_flags(lower, unit_diagonal):
        return None
    triangle = (a, a.T, a.conj().T)[how]
    form: Form = "lower" if bool(lower) != bool(how) else "upper"
    return _solved({form: triangle}, b, unit_diagonal, overwrite_b)


def cho_solve(
    theirs: Callable[..., Any],
    c_and_lower: Any,
    b: Any,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    if type(c_and_lower) is not tuple or len(c_and_lower) != 2:
        return None
    c, lower = c_and_lower
    if not _has_many_sides(c, b, check_finite) or not _are_flags(lower):
        return None
    low = c if lower else c.conj().T
    return _solved({"lower": low, "upper": low.conj().T}, b, False, overwrite_b)


def _solved(
    triangles: dict[Form, np.ndarray], b: np.ndarray, is_unit: Any, overwrites: Any
) -> np.ndarray | None:
    dtype = np.result_type(*triangles.values(), b)
    if not _are_flags(overwrites):
        return None
    is_in_place = b.dtype == dtype and _is_overwritten(b, overwrites)
    is_converted = b.dtype.kind != dtype.kind
    if (is_in_place or is_converted) and b.size * dtype.itemsize > _MAX_EXTRA_BYTES:
        return None
    if is_converted:
        b = b.astype(dtype)
    x = np.empty(b.shape, dtype, "F")
    if passes.substituted(triangles, b.T, x.T, is_unit) is None:
        return None
    # Programs do rely on this, where SciPy has no need of a copy.
    if is_in_place and b.flags.writeable:
        b[...] = x
        return b
    return x


def _is_overwritten(x: np.ndarray, may_be: Any) -> bool:
    # Not `flags.farray`, which is true of nearly any array that is not row-major.
    return bool(may_be) and x.flags.f_contiguous and x.flags.aligned


def _has_many_sides(a: Any, b: Any, check_finite: Any) -> bool:
    if not (_takes(a) and _takes(b) and b.ndim == 2 and a.shape == (len(b), len(b))):
        return False
    machine = passes.machine()
    tuned, max_side = (
        machine.tuned.tall,
        machine.tuned.tall.max_solved_side * machine.family.vector_bytes // 64,
    )
    is_wide = b.shape[1] >= tuned.min_sides and b.size >= tuned.min_solved and len(b) <= max_side
    return is_wide and (not check_finite or bool(np.isfinite(a).all()))


def _takes(x: Any) -> bool:
    return is_plain(x) and x.dtype.kind in "fc"


def _is_one_of(value: Any, *names: str) -> bool:
    return isinstance(value, str) and value in names


def _are_flags(*values: Any) -> bool:
    return not [x for x in values if not (isinstance(x, int | np.bool) and x in (0, 1))]


def _eps(dtype: Any) -> float:
    return float(np.finfo(real_type(dtype)).eps)


@functools.cache
def _orders(theirs: Callable[..., Any], **keywords: Any) -> list[Any]:
    """Of the matrices that this release of SciPy returns."""
    results = theirs(np.arange(12.0).reshape(4, 3), **keywords)
    return ["C" if x.flags.c_contiguous else "F" for x in results if x.ndim == 2]
