"""The implicit QR iterations, for tridiagonal and for bidiagonal real matrices.

A sweep chases a bulge from the top to the `last` row, whose value is the next to converge. Where
a lane's matrix has split, its chase starts afresh. A lane that has converged gets the identity for
every rotation, so its bits do not depend on how long its neighbours take.
"""

import sys
from collections.abc import Iterator

from ...jit.values import Index
from .numbers import Mask, Real, in_any_lane, larger, smaller, where
from .workspace import Matrix, Workspace

_ROUNDOFF = sys.float_info.epsilon / 2
_MAX_SWEEPS = 30  # for each value; two or three are usual
# The matrices have been scaled to about 1. This is the square of an element that counts as zero.
_TINY = 1e-130
_NEGLIGIBLE_SHIFT = 1e-7


def diagonalize_symmetric(work: Workspace, d: Matrix, e: Matrix, vectors: Matrix | None) -> None:
    for last in work.backwards(1, d.rows):
        for is_active in _sweeps(work, d, e, last):
            shift = _nearest_eigenvalue(d[last - 1], e[last - 1] * e[last - 1], d[last])
            x, bulge = work.cell(work.real(0)), work.cell(work.real(0))
            for i in work.range(0, last):
                c, s = _chase(work, e, i, (x.x, bulge.x), (d[i] - shift, e[i]), is_active)
                t = s * (d[i + 1] - d[i]) + c * (e[i] + e[i])
                d[i], d[i + 1], x.x = d[i] + s * t, d[i + 1] - s * t, c * t - e[i]
                bulge.x = _spill(work, e, i, last, c, s)
                _rotate(work, vectors, i, c, s)
            e[last - 1] = x.x


def diagonalize_bidiagonal(
    work: Workspace, d: Matrix, e: Matrix, left: Matrix | None, right: Matrix | None
) -> None:
    for last in work.backwards(1, d.rows):
        for is_active in _sweeps(work, d, e, last):
            shift = _squared_shift(work, d, e, last)
            x, bulge = work.cell(work.real(0)), work.cell(work.real(0))
            for i in work.range(0, last):
                # The first column of B^T B less the shift. Unshifted, it is divided by d[i].
                factor = where(shift > 0, d[i], 1)
                start = d[i] * factor - shift, e[i] * factor
                c, s = _chase(work, e, i, (x.x, bulge.x), start, is_active)
                _rotate(work, right, i, c, s)
                above, below = c * e[i] - s * d[i], c * d[i + 1]
                c, s, d[i] = _rotation(c * d[i] + s * e[i], s * d[i + 1], is_active)
                _rotate(work, left, i, c, s)
                x.x, d[i + 1] = c * above + s * below, c * below - s * above
                bulge.x = _spill(work, e, i, last, c, s)
            e[last - 1] = x.x


def _sweeps(work: Workspace, d: Matrix, e: Matrix, last: Index) -> Iterator[Mask]:
    """Loops until `e[last - 1]` is zero. Yields the lanes in which it is not."""

    def is_active() -> Mask:
        size: Real = abs(e[last - 1])
        return size > 0

    def split() -> None:
        for i in work.range(0, last):
            bound = abs(d[i] * d[i + 1]) * _ROUNDOFF**2 + _TINY
            e[i] = where(e[i] * e[i] > bound, e[i], 0)

    code = work.code
    split()
    with code.when(in_any_lane(is_active())):
        count = code.variable(0)
        for _ in code.repeat(lambda: in_any_lane(is_active()) & (count.value < _MAX_SWEEPS)):
            yield is_active()
            split()
            count.value += 1
    work.defer(is_active())


def _chase(
    work: Workspace,
    e: Matrix,
    i: Index,
    carried: tuple[Real, Real],
    start: tuple[Real, Real],
    is_active: Mask,
) -> tuple[Real, Real]:
    """The rotation that moves the bulge on, or that starts a new one. It finishes `e[i - 1]`."""
    if isinstance(i, int) and i == 0:
        return _rotation(*start, is_active)[:2]
    goes_on = carried[0] * carried[0] + carried[1] * carried[1] > _TINY**2
    x, y = (where(goes_on, old, new) for old, new in zip(carried, start, strict=True))
    c, s, length = _rotation(x, y, is_active)
    with work.code.when(i > 0):
        e[i - 1] = where(goes_on, length, 0)
    return c, s


def _spill(work: Workspace, e: Matrix, i: Index, last: Index, c: Real, s: Real) -> Real:
    """Rotates the next element off the diagonal, part of which becomes the bulge."""
    if isinstance(i, int) and isinstance(last, int) and i + 1 == last:
        return work.real(0)
    below: Real = e[i + 1]  # at the last row it is zero, or unused
    e[i + 1] = c * below
    return s * below


def _rotation(x: Real, y: Real, is_active: Mask) -> tuple[Real, Real, Real]:
    """The cosine and sine that turn (x, y) into (length, 0), and that length."""
    square = x * x + y * y
    turns = is_active & (square > _TINY**2)
    length = square.sqrt()
    inverse = length.inverse()
    return where(turns, x * inverse, 1), where(turns, y * inverse, 0), where(turns, length, x)


def _rotate(work: Workspace, vectors: Matrix | None, i: Index, c: Real, s: Real) -> None:
    """`vectors` has one in each row."""
    for j in work.line(0, vectors.cols) if vectors else ():
        assert vectors
        x, y = vectors[i, j], vectors[i + 1, j]
        vectors[i, j], vectors[i + 1, j] = x * c + y * s, y * c - x * s


def _nearest_eigenvalue(first: Real, squared_corner: Real, second: Real) -> Real:
    """Wilkinson's shift: that of a symmetric 2 x 2 matrix's two which is nearer to `second`."""
    half = (first - second) * 0.5
    root = (half * half + squared_corner).sqrt()
    return second - squared_corner / (half + where(half < 0, -root, root))


def _squared_shift(work: Workspace, d: Matrix, e: Matrix, last: Index) -> Real:
    """From the last 2 x 2 block of B B^T. Only an unshifted sweep gets past a tiny diagonal."""
    corner = e[last - 1] * d[last]
    first = d[last - 1] * d[last - 1] + e[last - 1] * e[last - 1]
    shift = _nearest_eigenvalue(first, corner * corner, d[last] * d[last])
    least = work.cell(abs(d[0]))
    for i in work.range(1, last):
        least.x = where(abs(e[i - 1]) > 0, smaller(least.x, abs(d[i])), abs(d[i]))
    is_usable = least.x * least.x > shift * _NEGLIGIBLE_SHIFT**2
    return where(is_usable, larger(shift, work.real(0)), 0)
