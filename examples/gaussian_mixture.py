"""A mixture of Gaussians, fitted by scikit-learn. It knows nothing of gemmsmith.

gemmsmith run --report examples/gaussian_mixture.py
"""

import numpy as np
from sklearn.mixture import GaussianMixture

COMPONENTS = 5


def make_input(samples=50_000, features=8):
    """Overlapping clouds of points, of equal weight."""
    random = np.random.default_rng(0)
    centres = 1.5 * random.standard_normal((COMPONENTS, features))
    return random.choice(centres, samples) + random.standard_normal((samples, features))


def solve(points):
    return GaussianMixture(COMPONENTS, tol=1e-6, random_state=0).fit(points).weights_


if __name__ == "__main__":
    print("weights:", solve(make_input()).round(3))
