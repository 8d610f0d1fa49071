"""Promise 3: zero scalars, NaN and infinity, empty sums and symmetry."""

import numpy as np
import pytest
from support.algorithms import check_exact, results
from support.guards import unreadable
from support.operands import BLAS_TYPES, laid_out, noise, poison, whole
from support.oracle import assert_same, assert_same_bits
from support.products import PRODUCTS, factors

import gemmsmith as gs


@pytest.mark.parametrize("kind", PRODUCTS)
def test_zero_scalars_leave_their_operands_unread(kind):
    a, b = factors(kind)
    product = np.asarray(a @ b)
    for result in results(gs.gemm, a, b, c=unreadable(product.shape), beta=0):
        assert_same(result, product)
    hidden = unreadable(a.shape), unreadable(b.shape)
    for result in results(gs.gemm, *hidden, c=product, alpha=0, beta=2):
        assert_same(result, 2 * product)
    for result in results(gs.gemm, *hidden, alpha=0):
        assert_same(result, np.zeros_like(product))


@pytest.mark.parametrize("zero", [0, 0.0, -0.0, 0j, False, np.float32(0), np.array(0)], ids=repr)
@pytest.mark.parametrize("shape", [(5, 7), (200, 300)], ids=str)
def test_geam_leaves_an_operand_unread_for_any_spelling_of_zero(zero, shape):
    x, hidden = whole(shape, complex), unreadable(shape, complex)
    assert_same(gs.geam(x, hidden, beta=zero), x)
    assert_same(gs.geam(hidden, x, alpha=zero), x)
    assert_same(gs.geam(hidden, hidden, alpha=zero, beta=zero), np.zeros_like(x))


@pytest.mark.parametrize("kind", PRODUCTS)
def test_what_out_held_does_not_matter(kind):
    a, b = factors(kind)
    check_exact(gs.matmul, a, b, out=poison(np.shape(a @ b)))


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_nan_and_infinity_reach_their_own_row_and_column_only(kind, special):
    a, b = factors(kind)
    a[(-1,) * a.ndim] = b[(0,) * b.ndim] = special
    # einsum, because a BLAS may skip zeros.
    specification = {(1, 1): "k,k", (2, 1): "mk,k"}.get((a.ndim, b.ndim), "...mk,...kn")
    wanted = np.einsum(specification, a, b)
    for result in results(gs.matmul, a, b):
        assert_same(result, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_relu_passes_nan_and_infinity(dtype):
    a, b = np.array([[np.nan], [np.inf], [-np.inf], [-2], [2]], dtype), np.ones((1, 37), dtype)
    wanted = np.array([[np.nan], [np.inf], [0], [0], [2]], dtype).repeat(37, 1)
    for result in results(gs.gemm, a, b, activation="relu"):
        assert_same(result, wanted)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gelu_at_the_ends_of_the_range(dtype):
    big = np.finfo(dtype).max
    a, b = np.array([[np.nan], [np.inf], [big], [-big], [0]], dtype), np.ones((1, 37), dtype)
    wanted = np.array([[np.nan], [np.inf], [big], [0], [0]], dtype).repeat(37, 1)
    for result in results(gs.gemm, a, b, activation="gelu"):
        assert_same(result, wanted)


def test_scalars_of_one_multiply_nothing():
    # (inf + 1j) * (1 + 0j) would be inf + nan j.
    x, zeros = np.full((5, 9), complex(np.inf, 1)), np.zeros((5, 9), complex)
    for one in 1, -1, 1 + 0j:
        wanted = x if one == 1 else -x
        assert_same(gs.geam(x, alpha=one), wanted)
        for result in results(gs.gemm, zeros[:, :5], zeros, c=x, beta=one):
            assert_same(result, wanted)


def test_a_scalar_may_be_nan_or_infinite():
    a = np.ones((3, 3))
    assert np.isnan(gs.gemm(a, a, alpha=np.nan)).all()
    assert_same(gs.gemm(a, a, c=a, beta=-np.inf), np.full((3, 3), -np.inf))


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int16", "longdouble"])
def test_an_empty_sum_leaves_the_addends(dtype):
    a, b = np.ones((2, 6, 0), dtype), np.ones((0, 7), dtype)
    check_exact(gs.gemm, a, b, c=whole((6, 7), dtype), beta=3, bias=whole(7, dtype))
    check_exact(gs.gram, b, weights=np.ones(0, a.real.dtype), out=poison((7, 7), dtype))
    check_exact(gs.matmul, a[0, 0], a[0, 0])


def test_an_empty_sum_ignores_alpha_and_is_still_activated():
    a, b, bias = np.ones((6, 0)), np.ones((0, 7)), whole(7)
    result = gs.gemm(a, b, alpha=np.nan, bias=bias, activation="relu")
    assert_same(result, np.tile(np.maximum(bias, 0), (6, 1)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "longdouble"])
def test_no_floating_point_warning_now_or_from_numpys_next_call(dtype):
    big = np.full((9, 9), np.finfo(dtype).max)
    big[0, 0] = np.inf
    with np.errstate(all="raise"):
        assert np.isinf(gs.matmul(big, big)).all()
        assert np.isnan(gs.subtract(big, big)[0, 0])
        assert np.isinf(gs.add(big, big, out=np.empty((9, 9), np.float16))).all()
        assert np.add(np.ones(3), 1).sum() == 6


SYMMETRIC = [(5, 3), (40, 29), (30_001, 6), (530, 203), (4, 50, 5)]


@pytest.mark.parametrize("shape", SYMMETRIC, ids=str)
@pytest.mark.parametrize("dtype", [BLAS_TYPES[0], BLAS_TYPES[3]], ids=str)
def test_gram_is_hermitian_with_a_real_diagonal(shape, dtype):
    a = noise(shape, dtype)
    for weights in None, noise(shape[-2], a.real.dtype):
        for result in results(gs.gram, a, weights=weights):
            assert_same(result, result.conj().mT)
            assert not result.diagonal(axis1=-2, axis2=-1).imag.any()


@pytest.mark.parametrize("shape", SYMMETRIC, ids=str)
@pytest.mark.parametrize(("dtype", "layout"), [("float32", "columns"), ("complex128", "rows")])
def test_a_matrix_by_its_own_transpose_is_symmetric(shape, dtype, layout):
    a = laid_out(noise(shape, dtype), layout)
    for result in results(gs.matmul, a.mT, a):
        assert_same_bits(result, result.mT)
    for result in results(gs.matmul, gs.adjoint(a), a):
        assert_same(result, result.conj().mT)


def test_gram_keeps_a_real_diagonal_beside_infinity():
    a = whole((20, 5), complex)
    a[3, 2] = complex(np.inf, 1)
    for result in results(gs.gram, a):
        assert_same(result.diagonal().imag, np.zeros(5))


@pytest.mark.parametrize("shape", [(6, 4), (300, 70), (20_000, 3)], ids=str)
def test_a_lookalike_of_the_transpose_is_not_taken_for_it(shape):
    a, other = whole(shape), whole(shape)
    plan = gs.plan(gs.matmul, a.T, a)
    for function in gs.matmul, plan:
        assert_same(function(a.T, a), a.T.dot(a))
        assert_same(function(a.T, other), a.T.dot(other))
    check_exact(gs.matmul, a[:, :-1].T, a)
    check_exact(gs.matmul, a[: len(a) // 2].T, a[::2])
    check_exact(gs.gemm, a.T, a, c=whole((shape[1],) * 2))
