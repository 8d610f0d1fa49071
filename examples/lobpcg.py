"""The lowest modes of a square membrane, by SciPy's LOBPCG. It knows nothing of gemmsmith.

Little of its time is in dense products, so it checks that `accelerate` does no harm.

gemmsmith run --report examples/lobpcg.py
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lobpcg

MODES = 8


def make_input(side=80):
    """The five-point Laplacian of a grid."""
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, format="csr")


def solve(laplacian):
    guess = np.random.default_rng(0).standard_normal((laplacian.shape[0], MODES))
    eigenvalues, _ = lobpcg(laplacian, guess, largest=False, tol=1e-4, maxiter=2_000)
    return eigenvalues


if __name__ == "__main__":
    print("eigenvalues:", solve(make_input()).round(5))
