"""QR, singular values and least squares of a tall matrix, with LAPACK's signs and ranks.

Our kernels shorten the matrix by reflections, and LAPACK factorizes what is left. Each function
gives None where rounding could make its answer differ from LAPACK's in more than the last digits.
`eps` is that of the arithmetic that LAPACK would have used.

Q, R, U and V are given up if the columns, each scaled to length 1, have a high condition; if a
reflector's leading element is within rounding of zero, as it often is with dummy variables; or if a
column is already triangular. U and V are also given up if two singular values nearly agree, if two
columns are orthogonal to rounding, if a short vector's largest elements tie with opposite signs, or
if a sign changes in any trial that disturbs R's last digits.

Least squares are given up only if a singular value is within rounding of the cutoff. So dummies and
columns of unlike sizes are taken, and so are collinear columns under NumPy's default `rcond`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import passes
from .passes import Reduction

# The kernels square numbers, and drop those whose squares are tiny.
_MIN_SIZE, _MAX_SIZE, _MAX_SINGLE_SIZE = 1e-30, 1e90, 1e30
# A triangle starts as zero rows. Q loses the square of eps times the condition to them.
_MAX_CONDITION = 1e7
# Up to here, solving with R gives a Q about as orthogonal as reflectors do, in a third of the time.
_MAX_MAGNIFICATION = 8
_MARGIN = 30  # between a quantity whose sign matters, and an estimate of its rounding error
_SAMPLE_STEP = 37  # a prime, since designs repeat
# Up to this side LAPACK iterates, and rounding decides a sign for a few matrices in 100. Beyond it,
# LAPACK divides and conquers, whose signs are far steadier.
_MAX_ITERATED_SIDE = 25
_PAIRS_IF_ITERATED, _PAIRS_IF_DIVIDED = 12, 3  # of opposite disturbances

# NumPy's own, past our hooks and past whatever the program has put in `np.linalg`.
_linalg: Any = getattr(np.linalg, "_linalg", np.linalg)
_qr: Any = getattr(_linalg.qr, "_implementation", _linalg.qr)
_svd: Any = getattr(_linalg.svd, "_implementation", _linalg.svd)

SmallSvd = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class _ShortQr(NamedTuple):
    passes: list[Reduction]
    r: np.ndarray
    magnification: float  # of errors by R's inverse, when the columns have length 1

    def has_filled(self, out: np.ndarray, right: np.ndarray | None = None) -> bool:
        """With Q, or with `Q @ right`."""
        if self.magnification < _MAX_MAGNIFICATION:
            matrices: dict[Any, np.ndarray] = {"lower": self.r.T}
            matrices |= {} if right is None else {"full": right.T}
            if passes.substituted(matrices, self.passes[0].source, out) is not None:
                return True
        q, r = _qr(_under_zeros(self.passes[-1].rows))
        q = q[len(r) :] * np.sign(r.diagonal().real * self.r.diagonal().real)
        short = q if right is None else q @ right
        return passes.lengthened(self.passes, short, out, is_triangular=right is None) is not None


def qr(a: np.ndarray, eps: float, q: np.ndarray | None) -> np.ndarray | None:
    """Returns R, and fills in `q` if there is one."""
    short = _short_qr(a, eps, has_q=q is not None, is_for_svd=False)
    return short.r if short and (q is None or short.has_filled(q)) else None


def svd(
    a: np.ndarray, eps: float, u: np.ndarray, small_svd: SmallSvd, divides: bool
) -> tuple[Any, Any] | None:
    """Returns s and vh, and fills in `u`. LAPACK starts with a QR too, whose signs set theirs."""
    is_divided = divides and a.shape[1] > _MAX_ITERATED_SIDE
    pairs = _PAIRS_IF_DIVIDED if is_divided else _PAIRS_IF_ITERATED
    if not repays(a, trials=2 * pairs):
        return None
    if not (short := _short_qr(a, eps, has_q=True, is_for_svd=True)):
        return None
    left, s, vh = small_svd(short.r)
    if (-np.diff(s) < eps ** (2 / 3) * s[0]).any():
        return None
    # PCA turns each vector by its largest element, and two standardized columns make that a tie.
    highest, lowest = vh.real.max(1), vh.real.min(1)
    if (np.abs(highest + lowest) < eps**0.5 * highest).any():
        return None
    for r in _disturbed(short.r, eps, pairs):
        if np.abs(small_svd(r)[2] - vh).max() > 0.01:
            return None
    return (s, vh) if short.has_filled(u, left) else None


def repays(a: np.ndarray, *, has_q: bool = True, trials: int = 0) -> bool:
    """Whether LAPACK would take long enough to cover the search for its signs."""
    tuned, n = passes.machine().tuned.tall, min(a.shape)
    theirs = a.size * (n + 8) * (1 if has_q else 0.5)
    return bool(theirs >= tuned.signs_work + trials * tuned.trial_work * n * n)


def _disturbed(r: np.ndarray, eps: float, pairs: int) -> np.ndarray:
    """R with errors like the one between ours and LAPACK's, and with larger ones.

    Where rounding decides a sign, each of these has only about an even chance of showing it.
    """
    patterns = np.cos(np.arange(pairs * r.size, dtype=float).reshape(pairs, *r.shape) ** 2)
    sizes = np.resize([256, 4, 32], (pairs, 1, 1)) * eps * np.abs(r).max(0)
    errors = np.triu(patterns) * sizes
    return np.concatenate([r + errors, r - errors])


def unless_flagged(compute: Callable[[], Any]) -> Any:
    """None after a floating-point error: the call is left, so that `np.errstate` takes effect."""
    errors: list[str] = []
    with np.errstate(all="call", call=lambda kind, _: errors.append(kind)):
        result = compute()
    return None if errors else result


def singular_values(a: np.ndarray) -> np.ndarray | None:
    found = _shortened(a, None)
    return _svd(found[-1].rows, compute_uv=False) if found else None


def lstsq(
    a: np.ndarray, b: np.ndarray, cutoff: float, eps: float, solve: Callable[..., Any]
) -> Any:
    """`solve` gets a shorter problem with the same solution, residues, rank and singular values."""
    n, noise = a.shape[1], eps * (_MARGIN + math.sqrt(len(a)))
    if cutoff < noise and (r := _r_of_sample(a)) is not None:
        s = _svd(r[:, r.any(0)], compute_uv=False)  # a rare dummy may be missing from a sample
        if s.size and s[-1] < _MARGIN * eps * s[0]:
            return None
    if not (found := _shortened(a, b)):
        return None
    rows = found[-1].rows
    if (result := solve(rows[:, :n], rows[:, n:])) is None:
        return None
    s = result[-1]
    return None if (np.abs(s - cutoff * s[0]) < noise * s[0]).any() else result


def _shortened(a: np.ndarray, b: np.ndarray | None, keeps: bool = False) -> list[Reduction] | None:
    if not (found := passes.shortened(a, b, keeps)):
        return None
    sizes, n = np.abs(found[-1].rows).max(0), a.shape[1]
    is_single = a.dtype.char in "fF" or (b is not None and b.dtype.char in "fF")
    largest = _MAX_SINGLE_SIZE if is_single else _MAX_SIZE
    fits = sizes.max() < largest and sizes[n:].min(initial=sizes[:n].max()) > _MIN_SIZE
    # The kernels may have dropped all of a tiny column, so only `a` shows whether it is zero.
    tiny = np.flatnonzero(sizes[:n] < _MIN_SIZE)
    return found if fits and not [j for j in tiny if a[:, j].any()] else None


def _r_of_sample(a: np.ndarray) -> np.ndarray | None:
    """To notice early what would fail late. None if the whole attempt costs little more."""
    sample = a[::_SAMPLE_STEP]
    if sample.size < passes.machine().tuned.tall.min_sample or len(sample) < 4 * a.shape[1]:
        return None
    found = _shortened(sample, None) if len(sample) > 32 * a.shape[1] else None
    rows = found[-1].rows if found else sample.astype(passes.working_type(a))
    return _qr(rows, "r") if np.abs(rows).max() < _MAX_SIZE else None


def _short_qr(a: np.ndarray, eps: float, has_q: bool, is_for_svd: bool) -> _ShortQr | None:
    n = a.shape[1]
    sample = _r_of_sample(a)
    # The top rows may not be in the sample, whose Q is larger in any case.
    if sample is not None and _lapacks_signs(a[:n] / _SAMPLE_STEP**0.5, sample, eps) is None:
        return None
    if not (found := _shortened(a, None, keeps=has_q)):
        return None
    r = _qr(_under_zeros(found[-1].rows), "r")
    if not (verdict := _lapacks_signs(a[:n], r, eps)):
        return None
    # LAPACK would build a reflector from the rounding errors of orthogonal columns.
    is_noise = np.abs(r) < max(4 * eps, 1e-11) * np.abs(r).max(0)
    if is_for_svd and np.triu(is_noise).any():
        return None
    return _ShortQr(found, np.triu(r * verdict[0][:, None]), verdict[1])


def _under_zeros(rows: np.ndarray) -> np.ndarray:
    """Its Q then has exact zeros wherever the triangles do."""
    return np.concatenate([np.zeros((rows.shape[1],) * 2), rows])


def _lapacks_signs(top: np.ndarray, r: np.ndarray, eps: float) -> tuple[np.ndarray, float] | None:
    """What each row of R must be multiplied by, and R's magnification. Takes the top square.

    Householder's method gives each diagonal element the sign opposite to that of the element which
    it replaces. Those are the pivots of an LU of Q's top square, less the signs (Ballard and
    others, 2014).
    """
    sizes = np.sqrt((np.abs(r) ** 2).sum(0))  # `norm` turns a timeout into a TypeError
    if sizes.min() < _MIN_SIZE:
        return None
    s = _svd(r / sizes, compute_uv=False)
    if not s[0] < _MAX_CONDITION * s[-1]:
        return None
    noise, signs = _MARGIN * eps * s[0] / s[-1], np.empty(len(r))
    q = top.astype(r.dtype)
    for k in range(len(r)):  # `solve` needs more stack than LAPACK's QR does
        q[:, k] = (q[:, k] - (q[:, :k] * r[:k, k]).sum(1)) / r[k, k]
    for k in range(len(r)):
        pivot = q[k, k]
        # Near 1, there may be nothing below it, and then LAPACK does not reflect.
        if not noise < abs(pivot.real) < 1 - noise:
            return None
        signs[k] = -math.copysign(1, pivot.real)
        q[k + 1 :, k + 1 :] -= q[k + 1 :, k, None] / (pivot - signs[k]) * q[k, k + 1 :]
    return signs, 1 / s[-1]
