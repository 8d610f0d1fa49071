"""Where rounding decides a failure or a sign, a stack gets LAPACK's decision."""

import itertools

import numpy as np
import pytest
from support.factorizations import adjoint, every_stack_taken
from support.operands import noise
from support.oracle import assert_same_bits
from support.seeds import generator

L = np.linalg
DTYPES = ["float64", "complex128"]
# No pivot before the last is negligible, but together they magnify its rounding.
CHAINS = [(3, 10**7), (4, 10**4), (6, 100), (12, 8)]


def singular(n, step, dtype):
    """Of whole numbers. Each column is mostly a multiple of what was new in the one before."""
    parts = generator().integers(-9, 10, (2, 300, n, n - 1))
    left = parts[0] + 1j * parts[1] if dtype == "complex128" else parts[0]
    return left @ (np.eye(n - 1, n) + step * np.eye(n - 1, n, 1))


def assert_has_lapacks_signs(a):
    with every_stack_taken():
        actual = L.qr(a, "r")
    signs = [np.sign(np.diagonal(x, 0, 1, 2).real) for x in (actual, L.qr(a, "r"))]
    assert np.array_equal(*signs)


def fails(a):
    try:
        L.cholesky(a)
    except L.LinAlgError:
        return True
    return False


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "step"), CHAINS)
def test_singular_matrices_with_magnified_rounding_get_numpys_determinants(n, step, dtype):
    a = singular(n, step, dtype)
    with every_stack_taken():
        actual = L.det(a)
    assert_same_bits(actual, L.det(a))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "step"), [(3, 10**4), (4, 100), (6, 10), (12, 3)])
def test_cholesky_of_a_semidefinite_matrix_fails_when_numpys_does(n, step, dtype):
    x = singular(n, step, dtype)
    stacks = [np.broadcast_to(a, (64, n, n)) for a in adjoint(x) @ x]
    wanted = [fails(a) for a in stacks]
    with every_stack_taken():
        assert [fails(a) for a in stacks] == wanted


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "step"), CHAINS)
def test_qr_has_lapacks_signs_despite_magnified_rounding(n, step, dtype):
    assert_has_lapacks_signs(singular(n, step, dtype))


@pytest.mark.parametrize("n", [2, 3, 6])
def test_qr_has_lapacks_sign_in_the_last_row_of_a_singular_matrix(n):
    assert_has_lapacks_signs(noise((300, n, n - 1)) @ noise((300, n - 1, n)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [3, 5])
def test_qr_has_lapacks_signs_among_negative_zeros(n, dtype):
    permutations = np.array(list(itertools.permutations(np.eye(n))) * 20)
    signs = generator().choice([-1.0, 1.0], permutations.shape)
    assert_has_lapacks_signs((permutations * signs).astype(dtype))


@pytest.mark.parametrize("function", [L.inv, L.qr, L.cholesky])
def test_moderate_ill_conditioning_is_not_left_to_lapack(function):
    q = L.qr(noise((300, 16, 16))).Q
    a = q * np.geomspace(1, 1e-7, 16) @ adjoint(q)
    with every_stack_taken() as left:
        function(a)
    assert sum(left) < 100


def test_singular_matrices_whose_elements_grow_get_numpys_determinants():
    a = np.tile(10 * np.eye(32) - 9 * np.tri(32, k=-1), (2000, 1, 1))
    a[:, :, -2:] = generator().integers(1, 10, (2000, 32, 2))
    a[:, -1] = a[:, -2]
    with every_stack_taken():
        actual = L.det(a)
    assert_same_bits(actual, L.det(a))
