"""QR of a tall, narrow matrix by two rounds of Cholesky: nearly all of it is skinny products.

It is accurate while the condition number is below about 1e7.

python examples/cholesky_qr2.py
"""

import numpy as np

import gemmsmith as gs


def make_input(rows=1_000_000, columns=16):
    """Columns that are far from orthogonal."""
    return np.random.default_rng(0).standard_normal((rows, columns)).cumsum(axis=1)


def solve(a):
    first = np.linalg.cholesky(gs.gram(a), upper=True)
    q = gs.matmul(a, np.linalg.inv(first))
    second = np.linalg.cholesky(gs.gram(q), upper=True)
    return gs.matmul(q, np.linalg.inv(second)), gs.matmul(second, first)


def solve_with_numpy(a):
    first = np.linalg.cholesky(a.T @ a, upper=True)
    q = a @ np.linalg.inv(first)
    second = np.linalg.cholesky(q.T @ q, upper=True)
    return q @ np.linalg.inv(second), second @ first


if __name__ == "__main__":
    a = make_input()
    q, r = solve(a)
    print(f"|Q'Q - I| = {abs(gs.gram(q) - np.eye(len(r))).max():.1e}")
    print(f"|QR - A|  = {abs(gs.gemm(q, r, c=a, beta=-1)).max():.1e}")
