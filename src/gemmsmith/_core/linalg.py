"""What each of `np.linalg`'s gufuncs takes and gives, for one matrix of a stack."""

from collections.abc import Callable
from typing import Literal, NamedTuple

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
