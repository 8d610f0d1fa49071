"""Promise 1: the error bound, exact integers and long sums."""

import numpy as np
import pytest
from support.algorithms import check_exact, results
from support.operands import BFLOAT16, BLAS_TYPES, HALVES, INTEGERS, noise
from support.oracle import accuracy_check, assert_same
from support.products import PRODUCTS, factors

import gemmsmith as gs

FLOATS = [*BLAS_TYPES, *HALVES]


def check_bound(function, *args, **kwargs):
    check = accuracy_check(function, *args, **kwargs)
    for result in results(function, *args, **kwargs):
        check(result)


def quick_for(dtypes, *quick):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in dtypes]


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize("dtype", quick_for(FLOATS, "float32", "float64"), ids=str)
def test_products_stay_within_the_bound(kind, dtype):
    check_bound(gs.matmul, *factors(kind, dtype, noise))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_bound_covers_scalars_and_addends(dtype):
    a, b = factors("small", dtype, noise)
    alpha, beta = (0.7 - 0.9j, 1.3 + 0.2j) if dtype.kind == "c" else (0.7, -1.3)
    c, bias = noise((23, 41), dtype), noise(41, dtype)
    check_bound(gs.gemm, a, b, c=c, bias=bias, alpha=alpha, beta=beta)
    check_bound(gs.geam, a, noise((37, 23), dtype).T, alpha=alpha, beta=beta)


@pytest.mark.parametrize("dtype", quick_for(FLOATS, "float32", "complex128"), ids=str)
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


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_accumulate_in_float32_and_round_once(dtype):
    # In 16 bits a sum of ones stops growing at 2048 or 256, and 4099 - 4096 is not 3.
    a, b = np.ones((7, 4099), dtype), np.ones((4099, 9), dtype)
    for result in results(gs.gemm, a, b, c=np.full((7, 9), -4096, dtype)):
        assert_same(result, np.full((7, 9), 3, dtype))
    for result in results(gs.matmul, a, b, dtype="float32"):
        assert_same(result, np.full((7, 9), 4099, np.float32))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_half_is_widened_and_every_tie_rounded_as_by_numpy(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
        rounded = near.astype(dtype)
    for family in gs.kernels():
        with gs.options(kernel=family):
            assert_same(gs.geam(halves, dtype="float32"), wide)
            assert_same(gs.geam(near, out=np.empty_like(rounded)), rounded)


@pytest.mark.parametrize("kind", ["small", "large", "long_sum"])
@pytest.mark.parametrize("dtype", quick_for(INTEGERS, "int8", "uint64"), ids=str)
def test_integers_wrap_as_numpys_do(kind, dtype):
    a, b = factors(kind, dtype, noise)
    for result in results(gs.matmul, a, b):
        assert_same(result, a @ b)


@pytest.mark.parametrize(("dtype", "bits"), [("int32", 24), ("int64", 24), ("int64", 53)])
def test_one_large_value_among_small_ones_stays_exact(dtype, bits):
    a, b = factors("large", dtype)
    check_exact(gs.matmul, a, b)
    a[-1, -1], b[-1, -1] = 2**bits + 1, 3  # the same plan must notice on this call
    check_exact(gs.matmul, a, b)


@pytest.mark.parametrize(("x", "y"), [(-128, -128), (255, -128), (-128, 255), (255, 255)])
def test_bytes_into_int32_never_saturate(x, y):
    a = np.full((37, 1030), x, np.int8 if x < 0 else np.uint8)
    b = np.full((1030, 70), y, np.int8 if y < 0 else np.uint8)
    check_exact(gs.matmul, a, b, dtype="int32")


def test_any_nonzero_byte_is_true():
    a, b = (np.full(shape, x, np.uint8).view(bool) for shape, x in [((9, 2), 2), ((2, 40), 128)])
    for result in results(gs.matmul, a, b):
        assert_same(result, np.ones((9, 40), bool))


@pytest.mark.parametrize(
    ("a", "b", "order"), [((), (), "C"), ((3,), (), "C"), ((3,), (), "F"), ((4,), (3,), "F")]
)
def test_millions_of_equal_float32_terms(a, b, order):
    k, term = 3_000_000, np.float32(0.1)
    a, b = np.full((*a, k), term, order=order), np.ones((k, *b), np.float32)
    for function in gs.matmul, gs.plan(gs.matmul, a, b):
        np.testing.assert_allclose(function(a, b), k * float(term), rtol=1e-5)
    if a.ndim == 2:
        np.testing.assert_allclose(gs.gram(a.T), k * float(term) ** 2, rtol=1e-5)


@pytest.mark.parametrize("kind", ["small", "large"])
@pytest.mark.parametrize("dtype", [x for x in FLOATS[:2] + HALVES if x != BFLOAT16], ids=str)
def test_subnormals_are_not_flushed(kind, dtype):
    a, b = factors(kind, dtype)
    least = np.finfo(dtype).smallest_subnormal
    wanted = (a.astype(float) @ b.astype(float)).astype(dtype) * least
    assert np.any(wanted != 0)
    for result in results(gs.matmul, a * least, b):
        assert_same(result, wanted)
