"""The stiffness matrix of each tetrahedron in a mesh, for linear elasticity, by einsum."""

import numpy as np

import gemmsmith as gs

# The gradients of the four linear shape functions, on the reference tetrahedron.
REFERENCE = np.vstack([-np.ones(3), np.eye(3)])


def isotropic(lame=1.2, shear=0.8):
    """The tensor that turns strain into stress."""
    pairs = np.multiply.outer(np.eye(3), np.eye(3))
    return lame * pairs + shear * (pairs.transpose(0, 2, 1, 3) + pairs.transpose(0, 2, 3, 1))


def make_input(elements=50_000):
    """The corners of distorted tetrahedra."""
    noise = np.random.default_rng(0).uniform(-0.15, 0.15, (elements, 4, 3))
    return np.vstack([np.zeros(3), np.eye(3)]) + noise


def solve(corners):
    """Indexed by element, then twice by corner and direction."""
    jacobians = gs.einsum("eai,ar->eir", corners, REFERENCE)
    gradients = gs.einsum("ar,eri->eai", REFERENCE, np.linalg.inv(jacobians))
    volumes = abs(np.linalg.det(jacobians)) / 6
    return gs.einsum("eaj,ijkl,ebl,e->eaibk", gradients, isotropic(), gradients, volumes)


if __name__ == "__main__":
    corners = make_input()
    energy = gs.einsum("eai,eaibk,ebk->", corners, solve(corners), corners) / 2
    print(f"energy of a unit expansion: {energy:.1f}")
