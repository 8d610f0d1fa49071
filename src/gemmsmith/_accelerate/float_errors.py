"""Which of the floating-point flags that a call has raised stand for real errors.

The CPU misses none. But a kernel also computes on padding and in spare lanes, where an infinity
meets zero, so a flag counts only if the operands and the result bear it out. Nothing here runs for
a call that raises no flag, and nothing takes memory in proportion to an array.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._core.stack import with_roomy_stack

OVERFLOW, UNDERFLOW, INVALID = 2, 4, 8  # NumPy's NPY_FPE_ bits
_BLOCK = 1 << 18  # elements


def heeded_errors() -> int:
    modes = np.geterr()
    return (
        OVERFLOW * (modes["over"] != "ignore")
        | UNDERFLOW * (modes["under"] != "ignore")
        | INVALID * (modes["invalid"] != "ignore")
    )


@with_roomy_stack
@np.errstate(all="ignore")
def product_errors(errors: int, a: Any, b: Any, result: Any, terms: float) -> int:
    """The three arrays broadcast together, and the result has length one along the summed axes."""
    real, limits = 0, np.finfo(result.dtype)
    if errors & OVERFLOW and (_has_nan(result) or _has_infinity(result)):
        # A complex term has two products in each part, and the sums round.
        real |= OVERFLOW * (4 * terms * _largest(a) * _largest(b) >= float(limits.max))
    if errors & UNDERFLOW:
        # A sum of larger products is a multiple of the least subnormal, so it is exact if tiny.
        real |= UNDERFLOW * (_smallest(a) * _smallest(b) < 4 * float(limits.tiny / limits.eps))
    if errors & INVALID and _has_nan(result):
        real |= INVALID * (_has_new_nan(result, a, b) or _signals(a) or _signals(b))
    return real


@with_roomy_stack
def matmul_errors(errors: int, a: Any, b: Any, result: Any) -> int:
    if b.ndim == 1:
        b, result = b[:, None], result[..., None]
    if a.ndim == 1:
        a, result = a[None], result[..., None, :]
    units = tuple(axis for axis, size in enumerate(result.shape[:-2]) if size == 1)
    a, b, result = (x[(None,) * (result.ndim - x.ndim)].squeeze(units) for x in (a, b, result))
    rows, columns = a[..., :, None, :], b.mT[..., None, :, :]
    return product_errors(errors, rows, columns, result[..., None], a.shape[-1])


@with_roomy_stack
@np.errstate(all="ignore")
def sum_errors(errors: int, result: Any) -> int:
    """For a sum that has overwritten its terms."""
    return errors & (UNDERFLOW | OVERFLOW * _has_infinity(result) | INVALID * _has_nan(result))


@with_roomy_stack
@np.errstate(all="ignore")
def has_left_range(errors: int, operands: Sequence[Any], result: Any) -> bool:
    """Whether an intermediate of a chain may have overflowed, or underflowed and then grown."""
    if errors & (OVERFLOW | INVALID) and (_has_nan(result) or _has_infinity(result)):
        # NaN or infinity that was given is no fault of the order, if nothing has overflowed.
        return bool(errors & OVERFLOW) or any(map(_has_infinity, operands))
    if not errors & UNDERFLOW:
        return False
    limits = np.finfo(np.promote_types(result.dtype, np.float32))  # halves are summed in float32
    growth = math.prod(max(_largest(x), 1) for x in operands)
    least = min(float(abs(x).min()) for (x,) in _blocks(result))
    return growth * float(limits.eps) > 1 and least < growth * float(limits.tiny)


def _parts(array: Any) -> tuple[Any, ...]:
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _has_nan(array: Any) -> bool:
    return any(np.isnan(part.max()) for part in _parts(array))


def _has_infinity(array: Any) -> bool:
    ends = (end.reduce(part, None) for part in _parts(array) for end in (np.fmin, np.fmax))
    return any(map(np.isinf, ends))


def _magnitudes(array: Any) -> Iterator[Any]:
    return (abs(part.astype(np.float64)) for (x,) in _blocks(array) for part in _parts(x))


def _largest(array: Any) -> float:
    """Of the finite magnitudes."""
    return max(float(x.max(where=x < np.inf, initial=0)) for x in _magnitudes(array))


def _smallest(array: Any) -> float:
    """Of the magnitudes above zero."""
    return min(float(x.min(where=x > 0, initial=np.inf)) for x in _magnitudes(array))


def _has_new_nan(result: Any, a: Any, b: Any) -> bool:
    """Whether a sum is NaN though none of its factors is."""
    summed = tuple(axis for axis, size in enumerate(result.shape) if size == 1)
    for sums, *factors in _blocks(result, a, b):
        is_new = np.isnan(sums)
        for part in (x for factor in factors for x in _parts(factor)) if is_new.any() else ():
            is_new &= ~np.isnan(part.max(summed, keepdims=True))
        if is_new.any():
            return True
    return False


def _signals(array: Any) -> bool:
    """Whether it holds a signalling NaN, on which any arithmetic is invalid."""
    found: list[str] = []
    with np.errstate(invalid="call", call=lambda error, _: found.append(error)):
        for (block,) in _blocks(array):
            block + 0
    return bool(found)


def _blocks(leader: Any, *others: Any) -> Iterator[tuple[Any, ...]]:
    """Cuts the leader into small blocks, and the others likewise unless they broadcast."""
    arrays = leader, *others
    if leader.size <= _BLOCK:
        yield arrays
        return
    axis = leader.shape.index(max(leader.shape))
    halves = (np.array_split(x, 2, axis) if x.shape[axis] > 1 else (x, x) for x in arrays)
    for half in zip(*halves, strict=True):
        yield from _blocks(*half)
