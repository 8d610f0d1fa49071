"""Eigenvalues of Hermitian matrices and singular values, with or without their vectors."""

from collections.abc import Iterator, Sequence

from ...jit.values import Index
from .elimination import MAX_SCALE, MIN_SCALE, exponent_of
from .numbers import Real, where
from .reflectors import bidiagonalize, reflect, tridiagonalize
from .rotations import diagonalize_bidiagonal, diagonalize_symmetric
from .workspace import Matrix, Workspace


def eigh(work: Workspace, a: Matrix, has_vectors: bool) -> Sequence[Matrix]:
    """Reads the lower triangle."""
    n = a.rows
    for i in work.range(0, n):
        a[i, i] = work.number(a[i, i].real)
    scale = _normalise(work, a, is_lower=True)
    d, e, taus = tridiagonalize(work, a)
    rotated = work.identity(n, n, is_real=True) if has_vectors else None
    diagonalize_symmetric(work, d, e, rotated)
    _finish(work, d, scale, [rotated] if rotated else [], is_descending=False)
    return [d, _reflected_back(work, a, 1, taus, rotated, n)] if rotated else [d]


def svd(work: Workspace, a: Matrix, has_vectors: bool, is_full: bool) -> Sequence[Matrix]:
    if a.rows < a.cols:
        return [x.H for x in reversed(svd(work, a.H, has_vectors, is_full))]
    n, scale = a.cols, _normalise(work, a, is_lower=False)
    d, e, left_taus, right_taus = bidiagonalize(work, a)
    left, right = (work.identity(n, n, is_real=True) if has_vectors else None for _ in range(2))
    diagonalize_bidiagonal(work, d, e, left, right)
    for i in work.range(0, n):
        is_negative, d[i] = d[i] < 0, abs(d[i])
        for j in work.line(0, n) if right else ():
            assert right
            right[i, j] = where(is_negative, -right[i, j], right[i, j])
    _finish(work, d, scale, [left, right] if left and right else [], is_descending=True)
    if not (left and right):
        return [d]
    u = _reflected_back(work, a, 0, left_taus, left, a.rows if is_full else n)
    return [u, d, _reflected_back(work, a.H, 1, right_taus, right, n).H]


def _normalise(work: Workspace, a: Matrix, is_lower: bool) -> Real:
    """Divides by a power of two, which is exact, to a size of about 1. Returns that power."""

    def places() -> Iterator[tuple[Index, Index]]:
        for i in work.range(0, a.rows):
            yield from ((i, j) for j in work.range(0, i + 1 if is_lower else a.cols))

    total = work.cell(work.real(0))
    for place in places():
        total.x += a[place].rough_size()
    size = where(total.x <= 0, work.real(1), total.x)
    work.require((size > MIN_SCALE**2) & (size < MAX_SCALE**2))
    _, inverse = exponent_of(size)
    for place in places():
        a[place] *= inverse
    return exponent_of(inverse)[1]


def _finish(
    work: Workspace, d: Matrix, scale: Real, vectors: Sequence[Matrix], is_descending: bool
) -> None:
    """Sorts by insertion, and undoes the scaling.

    Idle rotations may have changed the sign of a zero. Adding zero makes it positive.
    """
    for count in work.range(1, d.rows):
        for i in work.backwards(0, count):
            swaps = d[i] < d[i + 1] if is_descending else d[i] > d[i + 1]
            for x in d, *vectors:
                for j in work.line(0, x.cols):
                    first, second = x[i, j], x[i + 1, j]
                    x[i, j], x[i + 1, j] = where(swaps, second, first), where(swaps, first, second)
    for i in work.range(0, d.rows):
        d[i] = d[i] * scale + 0
        work.require_finite(d[i])


def _reflected_back(
    work: Workspace, a: Matrix, below: int, taus: Matrix, rotated: Matrix, cols: int
) -> Matrix:
    """The reflectors, which start so far `below` the diagonal, times the rotations."""
    x = work.identity(a.rows, cols)
    for i in work.range(0, rotated.rows):
        for j in work.line(0, rotated.rows):
            x[i, j] = work.number(rotated[j, i] + 0)
    for k in work.backwards(0, taus.rows):
        reflect(work, a, k + below, k, taus[k], x, work.range(0, cols))
    return x
