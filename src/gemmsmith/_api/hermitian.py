"""Finds out whether gram's `c` is Hermitian. If it is, one triangle of the result is enough."""

import numpy as np

from .._core.call import HERMITIAN, Arguments, Function
from .._interop.views import View

_SIDE = 128  # a block and its image stay in L2


def with_hermitian_c(arguments: Arguments, *, unread: bool = False) -> Arguments:
    """Marks a Hermitian `c` in a call on the host. With `unread`, assumes that it is one."""
    c = arguments.c
    if arguments.function != Function.GRAM or c is None:
        return arguments
    if np.isscalar(arguments.beta) and arguments.beta == 0:  # c must stay unread
        return arguments
    array, flags = (c._array, c._flags) if isinstance(c, View) else (c, 0)
    if unread or _is_hermitian(array):
        return arguments._replace(c=View(array, flags | HERMITIAN))
    return arguments


def _is_hermitian(c: np.ndarray) -> bool:
    if c.dtype.kind not in "biufcV" or c.dtype.names:
        return False
    c = np.atleast_2d(c)
    n = max(c.shape[-2:])
    if c.shape[-2] != c.shape[-1]:
        if 1 not in c.shape[-2:] or 0 in c.shape[-2:]:
            return False
        c = np.broadcast_to(c, (*c.shape[:-2], n, n))
    with np.errstate(all="ignore"):
        return all(
            _is_adjoint(c[..., i : i + _SIDE, j : j + _SIDE], c[..., j : j + _SIDE, i : i + _SIDE])
            for i in range(0, n, _SIDE)
            for j in range(0, i + 1, _SIDE)
        )


def _is_adjoint(x: np.ndarray, y: np.ndarray) -> bool:
    if x.dtype.kind == "c":
        return _is_equal(x.real, y.real.mT) and _is_equal(x.imag, -y.imag.mT)
    return _is_equal(x, y.mT)


def _is_equal(x: np.ndarray, y: np.ndarray) -> bool:
    """A NaN matches a NaN, so that one in an earlier chunk does not spoil the other elements."""
    same = x == y
    return bool(same.all() or (same | ((x != x) & (y != y))).all())
