"""What each of `np.linalg`'s gufuncs takes and gives, for one matrix of a stack."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from .call import Array, Call

_Shape = tuple[int, ...]
# In a substitution, a triangle is solved with, and a full matrix is multiplied by.
Form = Literal["lower", "upper", "full"]


class Gufunc(NamedTuple):
    method: str
    results: str  # for each, whether it is always real (r), or of the matrix's kind (k)
    shapes: Callable[..., list[_Shape]]  # of the results, from m, n and the second input's shape
    is_square: bool = True

    @property
    def is_iterative(self) -> bool:
        return self.method in ("eigvalsh", "eigh", "svdvals", "svd")

    @property
    def has_free_signs(self) -> bool:
        """Then it may give other vectors than LAPACK, which are as right."""
        return self.method in ("eigh", "svd")


def _with_triangles(name: str, gufunc: Gufunc) -> dict[str, Gufunc]:
    return {f"{name}_lo": gufunc, f"{name}_up": gufunc}


GUFUNCS = {
    "inv": Gufunc("solve", "k", lambda m, n: [(m, n)]),
    "solve": Gufunc("solve", "k", lambda m, n, b: [b]),
    "solve1": Gufunc("solve", "k", lambda m, n, b: [b]),
    "det": Gufunc("det", "k", lambda m, n: [()]),
    "slogdet": Gufunc("det", "kr", lambda m, n: [(), ()]),
    **_with_triangles("cholesky", Gufunc("cholesky", "k", lambda m, n: [(m, n)])),
    **_with_triangles("eigvalsh", Gufunc("eigvalsh", "r", lambda m, n: [(n,)])),
    **_with_triangles("eigh", Gufunc("eigh", "rk", lambda m, n: [(n,), (n, n)])),
    "qr_r_raw": Gufunc("qr", "k", lambda m, n: [(min(m, n),)], False),
    "qr_reduced": Gufunc("qr", "k", lambda m, n, taus: [(m, *taus)], False),
    "qr_complete": Gufunc("qr", "k", lambda m, n, taus: [(m, m)], False),
    "svd": Gufunc("svdvals", "r", lambda m, n: [(min(m, n),)], False),
    "svd_s": Gufunc("svd", "krk", lambda m, n: [(m, p := min(m, n)), (p,), (p, n)], False),
    "svd_f": Gufunc("svd", "krk", lambda m, n: [(m, m), (min(m, n),), (n, n)], False),
}


class Factorization(NamedTuple):
    """A gufunc on a stack. The arrays are those of one matrix."""

    name: str
    inputs: tuple[Array, ...]
    results: tuple[Array, ...]
    max_count: int  # of matrices: the upper bound of a bucket

    @property
    def gufunc(self) -> Gufunc:
        return GUFUNCS[self.name]

    @property
    def is_complex(self) -> bool:
        return any(x.dtype.kind == "c" for x in self.inputs)

    @property
    def overwrites_input(self) -> bool:
        return self.name == "qr_r_raw"

    @property
    def max_elements(self) -> int:
        return max(math.prod(x.shape) for x in (*self.inputs, *self.results))


def factorization_of(call: Call) -> Factorization | None:
    """None unless it is a call that `np.linalg` would make, and that NumPy would find right."""
    _, name, signature = call.spec
    inputs = tuple(Array(x.dtype, x.shape[1:], x.strides[1:]) for x in call.inputs)
    gufunc, (m, n), others = GUFUNCS[name], inputs[0].shape, [x.shape for x in inputs[1:]]
    kind = "D" if any(x.dtype.kind == "c" for x in inputs) else "d"
    codes = [kind if x == "k" else "d" for x in gufunc.results]
    if signature != f"{kind * len(inputs)}->{''.join(codes)}" or any(0 in x.shape for x in inputs):
        return None
    if (gufunc.is_square and m != n) or any(x[0] != min(m, n) for x in others):
        return None
    if gufunc.method == "qr" and inputs[0].dtype != np.dtype(kind):
        return None
    if name == "qr_complete" and m < n:
        return None
    results = map(_dense, codes, gufunc.shapes(m, n, *others))
    return Factorization(name, inputs, tuple(results), call.inputs[0].shape[0])


def _dense(code: str, shape: _Shape) -> Array:
    strides = (np.dtype(code).itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape)))
    return Array(np.dtype(code), shape, tuple(strides))
