"""Gaussian elimination with partial pivoting, and Cholesky's factorization."""

import math
from typing import Any

from ...jit.values import Index
from .numbers import Complex, Real, where
from .workspace import Matrix, Workspace

# LAPACK may find such a pivot to be zero or negative, since its rounding differs from ours.
NEGLIGIBLE = 1e-9  # of its column
# The same, of what `magnified` finds. It leaves room for that to be thousands of times too low.
NEGLIGIBLE_OF_MAGNIFIED = 1e-12
# Squares and products of two numbers in this range neither overflow nor underflow.
MIN_SCALE, MAX_SCALE = 1e-140, 1e140
_MAX_STEPS_OF_HARMLESS_GROWTH = 8  # each step of elimination can double an element
_MANTISSA_BITS, _BIAS = 52, 1023


def solve(work: Workspace, a: Matrix, b: Matrix) -> Matrix:
    _, _, inverses = _eliminate(work, a, b)
    for i in work.backwards(0, a.rows):
        for j in work.range(0, b.cols):
            x = work.cell(b[i, j])
            for k in work.range(i + 1, a.rows):
                x.x -= a[i, k] * b[k, j]
            b[i, j] = x.x = x.x * inverses[i]
            work.require_finite(x.x.rough_size())
    return b


def inv(work: Workspace, a: Matrix) -> Matrix:
    return solve(work, a, work.identity(a.rows, a.rows))


def det(work: Workspace, a: Matrix) -> Matrix:
    sign, pivots, _ = _eliminate(work, a, None)
    product = work.cell(work.number(sign))
    for k in work.range(0, a.rows):
        product.x *= pivots[k]
        size = product.x.rough_size()
        work.require((size > MIN_SCALE**2) & (size < MAX_SCALE**2))
    return _single(work, product.x)


def slogdet(work: Workspace, a: Matrix) -> tuple[Matrix, Matrix]:
    sign, pivots, _ = _eliminate(work, a, None)
    product, exponent = work.cell(work.number(sign)), work.cell(work.real(0))
    for k in work.range(0, a.rows):
        x = product.x * pivots[k]
        power, scale = exponent_of(x.rough_size())
        product.x, exponent.x = x * scale, exponent.x + power
    x = product.x
    size = x.squared_size().sqrt() if isinstance(x, Complex) else abs(x)
    phase = x * size.inverse() if isinstance(x, Complex) else size.like(1).with_sign_of(x)
    return _single(work, phase), _single(work, _logarithm(size, exponent.x))


def cholesky(work: Workspace, a: Matrix) -> Matrix:
    """Reads the lower triangle."""
    inverses, growth = work.matrix(a.rows, is_real=True), work.matrix(a.rows)
    for j in work.range(0, a.rows):
        diagonal = a[j, j].real
        pivot = work.cell(diagonal)
        for k in work.range(0, j):
            pivot.x -= a[j, k].squared_size()
        is_in_range = (diagonal > MIN_SCALE**2) & (diagonal < MAX_SCALE**2)
        work.require((pivot.x > diagonal * NEGLIGIBLE) & is_in_range)
        root = pivot.x.sqrt()
        a[j, j], inverses[j] = work.number(root), root.inverse()
        if a.rows > 2:
            growth[j] = magnified(work, a.H, j, _rough_root(diagonal), growth) * inverses[j]
            work.require(growth[j].squared_size() < 1 / NEGLIGIBLE_OF_MAGNIFIED)
        for i in work.range(j + 1, a.rows):
            x = work.cell(a[i, j])
            for k in work.range(0, j):
                x.x -= a[i, k] * a[j, k].conj()
            a[i, j], a[j, i] = x.x * inverses[j], work.number(0)
    return a


def _eliminate(work: Workspace, a: Matrix, b: Matrix | None) -> tuple[Real, Matrix, Matrix]:
    """Makes `a` upper triangular, and does the same to the rows of `b`. Returns the sign of the
    permutation, the pivots, and their inverses."""
    n, scales, sign = a.rows, column_scales(work, a), work.cell(work.real(1))
    pivots, inverses, growth = work.matrix(n), work.matrix(n), work.matrix(n)
    for k in work.range(0, n):
        work.require((scales[k] > MIN_SCALE) & (scales[k] < MAX_SCALE))
        # Each lane's largest candidate rises to row k, by one exchange after another.
        for i in work.range(k + 1, n):
            is_larger = a[i, k].rough_size() > a[k, k].rough_size()
            sign.x = where(is_larger, -sign.x, sign.x)
            for x, j in _rest_of_row(work, a, b, k):
                x[k, j], x[i, j] = (
                    where(is_larger, x[i, j], x[k, j]),
                    where(is_larger, x[k, j], x[i, j]),
                )
        pivots[k] = pivot = a[k, k]
        work.require(pivot.rough_size() > scales[k] * NEGLIGIBLE)
        inverses[k] = inverse = pivot.inverse()
        if n > 2:
            scale = work.cell(scales[k])
            if n > _MAX_STEPS_OF_HARMLESS_GROWTH:
                for i in work.range(0, k):
                    scale.x += a[i, k].rough_size()
            growth[k] = magnified(work, a, k, scale.x, growth) * inverse
            work.require(growth[k].rough_size() < 1 / NEGLIGIBLE_OF_MAGNIFIED)
        for i in work.range(k + 1, n):
            multiplier = a[i, k] * inverse
            for x, j in _rest_of_row(work, a, b, k + 1):
                x[i, j] -= multiplier * x[k, j]
    return sign.x, pivots, inverses


def magnified(work: Workspace, upper: Matrix, k: Index, scale: Real, growth: Matrix) -> Any:
    """About what pivot k's rounding is relative to: its column's `scale`, and the earlier columns'
    as their pivots have magnified them. `growth` holds the earlier answers over their pivots.

    It is a step of LINPACK's condition estimate: a triangular solve whose signs add up.
    """
    total = work.cell(work.number(0))
    for j in work.range(0, k):
        total.x -= upper[j, k] * growth[j]
    return total.x + scale.with_sign_of(total.x.real)


def _rough_root(x: Real) -> Real:
    """Within 7%, by halving the exponent."""
    return x.with_bits((x.bits >> 1) + (_BIAS << _MANTISSA_BITS - 1))


def _rest_of_row(work: Workspace, a: Matrix, b: Matrix | None, first: Index) -> Any:
    yield from ((a, j) for j in work.range(first, a.cols))
    if b is not None:
        yield from ((b, j) for j in work.line(0, b.cols))


def column_scales(work: Workspace, a: Matrix) -> Matrix:
    """The sum of each column's sizes, which is not finite if any of them is not."""
    scales = work.matrix(a.cols, is_real=True)
    for j in work.range(0, a.cols):
        total = work.cell(a[0, j].rough_size())
        for i in work.line(1, a.rows):
            total.x += a[i, j].rough_size()
        scales[j] = total.x
    return scales


def exponent_of(x: Real) -> tuple[Real, Real]:
    """For a positive, normal number: p, and 2^-p, which brings it between 1 and 2."""
    field = x.bits >> _MANTISSA_BITS
    # Written into the mantissa of 2^52, an integer becomes a float without a conversion.
    shifted = x.with_bits(field | _BIAS + _MANTISSA_BITS << _MANTISSA_BITS)
    return shifted - (2**_MANTISSA_BITS + _BIAS), x.with_bits(2 * _BIAS - field << _MANTISSA_BITS)


def _logarithm(x: Real, exponent: Real) -> Real:
    """Of x * 2^exponent, for x from 0.7 to 2. It is 2 atanh((x - 1) / (x + 1)), by its series."""
    is_high = x > math.sqrt(2)
    x, exponent = where(is_high, x * 0.5, x), where(is_high, exponent + 1, exponent)
    ratio = (x - 1) / (x + 1)
    square, series = ratio * ratio, x.like(2 / 21)
    for odd in range(19, 0, -2):
        series = series * square + 2 / odd
    return exponent * math.log(2) + series * ratio


def _single(work: Workspace, x: Any) -> Matrix:
    matrix = work.matrix(1, is_real=isinstance(x, Real))
    matrix[0] = x
    return matrix
