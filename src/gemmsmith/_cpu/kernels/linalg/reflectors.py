"""Householder's reflectors `I - tau v v^H`, with LAPACK's signs, and what is made of them."""

from collections.abc import Iterable
from typing import Any

from ...jit.values import Index
from .elimination import (
    MAX_SCALE,
    MIN_SCALE,
    NEGLIGIBLE,
    NEGLIGIBLE_OF_MAGNIFIED,
    column_scales,
    magnified,
)
from .numbers import Complex, Real, larger, negation, where
from .workspace import Matrix, Workspace


def reflector(work: Workspace, a: Matrix, top: Index, col: Index) -> tuple[Real, Any]:
    """The one that leaves only a real number of this column, in row `top`. Returns that and tau.

    v starts with a 1, which is not stored. The rest of it replaces the rest of the column.
    """
    alpha = a[top, col]
    if work.parts == 1 and isinstance(top, int) and top == a.rows - 1:
        return alpha, work.real(0)
    squares = work.cell(alpha.squared_size())
    for i in work.range(top + 1, a.rows):
        squares.x += a[i, col].squared_size()
    is_needed = _unwanted(work, a, top, col) > 0
    work.defer(is_needed & (squares.x < MIN_SCALE**2))
    beta = -squares.x.sqrt().with_sign_of(alpha.real)
    difference = alpha - beta
    scale = where(is_needed, difference.inverse(), 0)
    for i in work.range(top + 1, a.rows):
        a[i, col] *= scale
    return where(is_needed, beta, alpha.real), where(is_needed, difference * -beta.inverse(), 0)


def _unwanted(work: Workspace, a: Matrix, top: Index, col: Index) -> Any:
    """The size of all that a reflector would remove."""
    alpha = a[top, col]
    total = work.cell(abs(alpha.imag) if isinstance(alpha, Complex) else work.real(0))
    for i in work.range(top + 1, a.rows):
        total.x += a[i, col].rough_size()
    return total.x


def reflect(
    work: Workspace, v: Matrix, top: Index, col: Index, tau: Any, x: Matrix, cols: Iterable[Index]
) -> None:
    """Applies the reflector that is stored in that column of `v` to these columns of `x`."""
    for j in cols:
        along = work.cell(x[top, j])
        for i in work.range(top + 1, v.rows):
            along.x += v[i, col].conj() * x[i, j]
        step = along.x * tau
        x[top, j] -= step
        for i in work.range(top + 1, v.rows):
            x[i, j] -= v[i, col] * step


def qr(work: Workspace, a: Matrix) -> Matrix:
    """Leaves R above the reflectors, and returns their taus."""
    scales, taus = column_scales(work, a), work.matrix(min(a.rows, a.cols))
    for j in work.range(0, a.cols):
        work.require((scales[j] < MAX_SCALE) & ((scales[j] > MIN_SCALE) | (scales[j] <= 0)))
    reflected = work.cell(work.real(0))  # until then there has been no rounding
    growth = work.matrix(taus.rows)
    for k in work.range(0, taus.rows):
        # Rounding must not decide the sign, nor whether there is anything to reflect.
        reach = magnified(work, a, k, scales[k], growth)
        noise = larger(scales[k] * NEGLIGIBLE, reach.rough_size() * NEGLIGIBLE_OF_MAGNIFIED)
        leading, unwanted = abs(a[k, k].real), _unwanted(work, a, k, k)
        has_choice = work.real(k) < a.rows - (work.parts == 1)
        is_close = (leading < noise) | ((unwanted < noise) & has_choice)
        work.defer(is_close & negation(reflected.x <= 0))
        # Nor must a zero's sign. LAPACK skips an identity, whereas ours can turn -0 into 0.
        work.defer((leading <= 0) & (unwanted > 0) & (work.real(k) > 0))
        beta, taus[k] = reflector(work, a, k, k)
        growth[k] = where(unwanted > 0, reach * beta.inverse(), 0)
        a[k, k], reflected.x = work.number(beta), reflected.x + taus[k].real
        reflect(work, a, k, k, taus[k].conj(), a, work.range(k + 1, a.cols))
    return taus


def q_of(work: Workspace, a: Matrix, taus: Matrix, cols: int) -> Matrix:
    """So many columns of the product of the reflectors."""
    q = work.identity(a.rows, cols)
    for k in work.backwards(0, taus.rows):
        reflect(work, a, k, k, taus[k], q, work.range(k, cols))
    scales = column_scales(work, q)
    for j in work.range(0, cols):
        work.require_finite(scales[j])
    return q


def tridiagonalize(work: Workspace, a: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Of a Hermitian matrix's lower triangle. Returns the diagonal, the subdiagonal and taus."""
    n = a.rows
    d, e = work.matrix(n, is_real=True), work.matrix(n, is_real=True)
    taus, w = work.matrix(reflectors_below_diagonal(work, n)), work.matrix(n)
    for k in work.range(0, taus.rows):
        e[k], taus[k] = reflector(work, a, k + 1, k)
        a[k + 1, k] = work.number(1)
        for i in work.range(k + 1, n):  # w = A v
            v, total = a[i, k], work.cell(a[i, k] * a[i, i].real)
            for j in work.range(k + 1, i):
                total.x += a[i, j] * a[j, k]
                w[j] += a[i, j].conj() * v
            w[i] = total.x
        along = work.cell(work.real(0))
        for i in work.range(k + 1, n):
            along.x += (w[i].conj() * a[i, k]).real
        half = along.x * taus[k].squared_size() * 0.5
        for i in work.range(k + 1, n):
            w[i] = w[i] * taus[k] - a[i, k] * half
        for i in work.range(k + 1, n):  # A -= v w^H + w v^H
            v, own = a[i, k], w[i]
            for j in work.range(k + 1, i + 1):
                a[i, j] = a[i, j] - v * w[j].conj() - own * a[j, k].conj()
    if taus.rows == n - 2:
        e[n - 2] = a[n - 1, n - 2]
    for k in work.range(0, n):
        d[k] = a[k, k].real
    return d, e, taus


def bidiagonalize(work: Workspace, a: Matrix) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Of a matrix that is not wide. Returns the diagonal, the superdiagonal, and the taus of the
    reflectors in `a` and in `a.H`."""
    n = a.cols
    d, e = work.matrix(n, is_real=True), work.matrix(n, is_real=True)
    left, right = work.matrix(n), work.matrix(n - 1)
    for k in work.range(0, n - 1):
        d[k], left[k] = reflector(work, a, k, k)
        reflect(work, a, k, k, left[k].conj(), a, work.range(k + 1, n))
        e[k], right[k] = reflector(work, a.H, k + 1, k)
        reflect(work, a.H, k + 1, k, right[k].conj(), a.H, work.range(k + 1, a.rows))
    d[n - 1], left[n - 1] = reflector(work, a, n - 1, n - 1)
    return d, e, left, right


def reflectors_below_diagonal(work: Workspace, n: int) -> int:
    """The last only makes an element real."""
    return max(0, n - 1 - (work.parts == 1))
