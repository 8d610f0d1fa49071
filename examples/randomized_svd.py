"""The leading singular values of a tall matrix, by scikit-learn. It knows nothing of gemmsmith.

gemmsmith run --report examples/randomized_svd.py
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

RANK = 6


def make_input(rows=20_000, columns=1_000):
    """A matrix of low rank, under noise."""
    random = np.random.default_rng(0)
    signal = random.standard_normal((rows, RANK)) @ random.standard_normal((RANK, columns))
    return signal + 0.1 * random.standard_normal((rows, columns))


def solve(matrix):
    _, singular_values, _ = randomized_svd(matrix, RANK, random_state=0)
    return singular_values


if __name__ == "__main__":
    print("singular values:", solve(make_input()).round(2))
