"""What follows a product: scalars, c, bias and activation."""

import itertools

import numpy as np
import pytest
from support.algorithms import check_exact, results
from support.families import BEST, FAMILIES, family_in_force
from support.marks import sweep
from support.operands import BLAS_TYPES, DTYPES, HALVES, noise, whole
from support.oracle import activated, assert_same, expected
from support.products import PRODUCTS, factors

import gemmsmith as gs

REAL_FLOATS = BLAS_TYPES[:2] + HALVES


def test_one_plan_serves_every_kind_of_scalar():
    a, b, c = whole((5, 3)), whole((3, 7)), whole((5, 7))
    for alpha, beta in itertools.product([0, 1, -1, 0.5], repeat=2):
        assert_same(gs.gemm(a, b, c=c, alpha=alpha, beta=beta), alpha * a @ b + beta * c)


@sweep(("kind", "dtype"), PRODUCTS, ["float32", "float16"], quick=[("large", "float32")])
def test_the_activation_follows_the_whole_sum(kind, dtype):
    a, b = factors(kind, dtype)
    shape = np.shape(expected(gs.matmul, a, b))
    c, bias = whole(shape, dtype), whole(shape[-1:], dtype)
    check_exact(gs.gemm, a, b, c=c, bias=bias, alpha=-2, beta=3, activation="relu")


@sweep("dtype", [x for x in DTYPES if x.kind != "b"], quick=[])
def test_addends_in_every_dtype(dtype):
    a, b = whole((23, 300), dtype), whole((300, 41), dtype)
    check_exact(gs.gemm, a, b, c=whole((23, 41), dtype), bias=whole(41, dtype), alpha=2, beta=-3)


@sweep("shape", [(), (41,), (23, 1), (23, 41), (2, 1, 41), (2, 1, 1)], quick=[(23, 1)])
def test_c_and_bias_broadcast(shape):
    a, b = whole((2, 23, 9)), whole((2, 9, 41))
    check_exact(gs.gemm, a, b, c=whole(shape), bias=whole(shape))


def test_the_bias_of_a_matrix_vector_product_follows_the_result():
    a = whole((5, 5))
    assert_same(gs.gemm(a, a[0], bias=a[1]), a @ a[0] + a[1])
    assert_same(gs.gemm(a[0], a, bias=a[1]), a[0] @ a + a[1])


@sweep(("family", "dtype"), FAMILIES, REAL_FLOATS, quick=[(BEST, "float32"), (BEST, "float64")])
def test_gelu_across_its_range(family, dtype):
    x = np.concatenate([np.linspace(-30, 30, 3001), np.geomspace(1e-4, 1e4, 99)]).astype(dtype)
    wanted = activated(x.astype(np.longdouble), "gelu")
    ulp = {"float16": 2**-10, "bfloat16": 2**-7}.get(dtype.name) or 4 * np.finfo(dtype).eps
    with family_in_force(family):
        result = gs.gemm(np.ones((2, 1), dtype), x[None], activation="gelu")
    assert (abs(result.astype(np.longdouble) - wanted) <= ulp * abs(x.astype(float))).all()


@sweep("kind", PRODUCTS, quick=["tiny"])
def test_gelu_through_every_algorithm(kind):
    a, b = factors(kind)
    kwargs = {"alpha": 1 / 64, "bias": noise(()), "activation": "gelu"}
    for result in results(gs.gemm, a, b, **kwargs):
        np.testing.assert_allclose(result, expected(gs.gemm, a, b, **kwargs), 1e-13, 1e-14)


def test_scalars_do_not_widen_the_result():
    a = np.ones((4, 4), np.float32)
    assert_same(gs.gemm(a, a, alpha=1 / np.sqrt(16)), a)


@pytest.mark.parametrize("alpha", [3, 3.0, np.uint8(3), 2**64 + 3, 2**62 + 1, -(2**63)], ids=repr)
def test_a_whole_scalar_wraps_with_an_integer_result(alpha):
    a = np.array([[1, -5]])
    wanted = [[(int(alpha) * int(x) + 2**63) % 2**64 - 2**63 for x in a[0]]]
    assert_same(gs.geam(a, alpha=alpha), wanted)
    assert_same(gs.gemm([[1]], a, alpha=alpha), wanted)
