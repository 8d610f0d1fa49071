"""Promise 1: the error bound and long sums. test_integers.py has the exact types."""

import numpy as np
import pytest
from support.algorithms import results
from support.families import BEST, FAMILIES, family_in_force
from support.marks import sweep
from support.operands import BFLOAT16, BLAS_TYPES, HALVES, noise
from support.oracle import accuracy_check, assert_same
from support.products import PRODUCTS, factors

import gemmsmith as gs

FLOATS = [*BLAS_TYPES, *HALVES]


def check_bound(function, *args, **kwargs):
    check = accuracy_check(function, *args, **kwargs)
    for result in results(function, *args, **kwargs):
        check(result)


@sweep(("kind", "dtype"), PRODUCTS, FLOATS, quick=[(kind, "float64") for kind in PRODUCTS])
def test_products_stay_within_the_bound(kind, dtype):
    check_bound(gs.matmul, *factors(kind, dtype, noise))


@sweep("dtype", FLOATS, quick=["complex64"])
def test_the_bound_covers_scalars_and_addends(dtype):
    a, b = factors("small", dtype, noise)
    alpha, beta = (0.7 - 0.9j, 1.3 + 0.2j) if dtype.kind == "c" else (0.7, -1.3)
    c, bias = noise((23, 41), dtype), noise(41, dtype)
    check_bound(gs.gemm, a, b, c=c, bias=bias, alpha=alpha, beta=beta)
    check_bound(gs.geam, a, noise((37, 23), dtype).T, alpha=alpha, beta=beta)


@sweep("dtype", FLOATS, quick=["float32"])
def test_weighted_gram_stays_within_the_bound(dtype):
    a = noise((700, 19), dtype)
    check_bound(gs.gram, a, weights=noise(700, a.real.dtype))


def test_the_bound_holds_for_each_element_of_a_badly_scaled_product():
    a, b = factors("large", "float32", noise)
    a *= np.logspace(-12, 12, len(a), dtype=np.float32)[:, None]
    b *= np.logspace(12, -12, b.shape[1], dtype=np.float32)
    check_bound(gs.matmul, a, b)


def test_the_check_itself_refuses_a_small_error():
    a, b = factors("tiny", "float32", noise)
    with pytest.raises(AssertionError):
        accuracy_check(gs.matmul, a, b)(a @ b * np.float32(1.00001))


@sweep("dtype", HALVES, quick=["float16"])
def test_halves_accumulate_in_float32_and_round_once(dtype):
    # In 16 bits a sum of ones stops growing at 2048 or 256, and 4099 - 4096 is not 3.
    a, b = np.ones((7, 4099), dtype), np.ones((4099, 9), dtype)
    for result in results(gs.gemm, a, b, c=np.full((7, 9), -4096, dtype)):
        assert_same(result, np.full((7, 9), 3, dtype))
    for result in results(gs.matmul, a, b, dtype="float32"):
        assert_same(result, np.full((7, 9), 4099, np.float32))


@sweep(("family", "dtype"), FAMILIES, HALVES, quick=[(BEST, BFLOAT16), ("generic", "float16")])
def test_every_half_is_widened_and_every_tie_rounded_as_by_numpy(family, dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
        rounded = near.astype(dtype)
    with family_in_force(family):
        assert_same(gs.geam(halves, dtype="float32"), wide)
        assert_same(gs.geam(near, out=np.empty_like(rounded)), rounded)


@pytest.mark.parametrize(
    ("a", "b", "order"), [((), (), "C"), ((3,), (), "C"), ((3,), (), "F"), ((4,), (3,), "F")]
)
def test_millions_of_equal_float32_terms(a, b, order):
    k, term = 3_000_000, np.float32(0.1)
    a, b = np.full((*a, k), term, order=order), np.ones((k, *b), np.float32)
    for function in gs.matmul, gs.plan(gs.matmul, a, b):
        np.testing.assert_allclose(function(a, b), k * float(term), rtol=1e-5)
    for result in results(gs.matmul, a, b) if a.ndim == 1 else ():
        np.testing.assert_allclose(result, k * float(term), rtol=1e-5)
    if a.ndim == 2:
        np.testing.assert_allclose(gs.gram(a.T), k * float(term) ** 2, rtol=1e-5)


@pytest.mark.parametrize(("m", "n", "order"), [(9, 1, "C"), (100, 1, "F"), (64, 64, "F")])
def test_thousands_of_equal_float32_terms(m, n, order):
    """Too few for float64 to be a matter of course, and shallow blocks make many additions."""
    for k in 8192, 32768:
        for term in np.random.default_rng(0).random(10, np.float32):
            a, b = np.full((m, k), term, order=order), np.ones((k, n), np.float32)
            np.testing.assert_allclose(gs.matmul(a, b), k * float(term), rtol=1e-5)


@sweep(("kind", "dtype"), ["small", "large"], ["f4", "f8", "f2"], quick=[("large", "f8")])
def test_subnormals_are_not_flushed(kind, dtype):
    a, b = factors(kind, dtype)
    least = np.finfo(dtype).smallest_subnormal
    wanted = (a.astype(float) @ b.astype(float)).astype(dtype) * least
    assert np.any(wanted != 0)
    for result in results(gs.matmul, a * least, b):
        assert_same(result, wanted)
