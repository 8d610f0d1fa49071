"""Integers and bool are exact, whichever instructions multiply them."""

import numpy as np
import pytest
from support.algorithms import check_exact, cold_plan, results
from support.families import BEST, FAMILIES, family_in_force
from support.marks import sweep
from support.operands import BFLOAT16, INTEGERS, laid_out, noise, whole
from support.oracle import assert_same, expected
from support.products import factors

import gemmsmith as gs
from gemmsmith._cpu.machine import hardware


@sweep(("kind", "dtype"), ["small", "large", "long_sum"], INTEGERS, quick=[("large", "int8")])
def test_integers_wrap_as_numpys_do(kind, dtype):
    a, b = factors(kind, dtype, noise)
    for result in results(gs.matmul, a, b):
        assert_same(result, a @ b)


EXTREMES = [(-128, -128), (255, -128), (-128, 255), (255, 255)]


@sweep(("family", "pair"), FAMILIES, EXTREMES, quick=[(BEST, (255, -128))])
def test_bytes_into_int32_never_saturate(family, pair):
    x, y = (np.array(value, np.int8 if value < 0 else np.uint8) for value in pair)
    with family_in_force(family):
        check_exact(gs.matmul, np.full((37, 1031), x), np.full((1031, 70), y), dtype="int32")
        a, b = noise((37, 1031), x.dtype), noise((1031, 70), y.dtype)
        check_exact(gs.matmul, a, b, dtype="int32")


@sweep("dtype", ["int8", "uint8", "int16", "int32", BFLOAT16], quick=[])
def test_a_cpu_without_dot_product_extensions(dtype, monkeypatch):
    plain = hardware.features() - {"AVX512VNNI", "AVX512BF16", "ASIMDDP"}
    monkeypatch.setattr(hardware, "features", lambda: plain)
    with gs.Context():
        check_exact(gs.matmul, *factors("large", dtype))


def limits_of(dtype):
    """Around each value at which a narrower type, or a float, would stop being exact."""
    values = {
        sign * 2**bits + step for bits in range(65) for sign in (1, -1) for step in (-1, 0, 1)
    }
    return sorted(x for x in values if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max)


WIDE = ["int32", "uint32", "int64", "uint64"]


@sweep(("family", "dtype"), gs.kernels(), WIDE, quick=[(BEST, "int64")])
def test_each_call_proves_its_own_values_small_enough(family, dtype):
    a, b = whole((33, 64), dtype), whole((64, 35), dtype)
    with gs.options(kernel=family):
        plan = cold_plan(gs.matmul, a, b, algorithm="bounded")
    for turn, value in enumerate(limits_of(dtype)):
        for other in {value, 1, 3}:
            x, y = np.full_like(a, value), np.full_like(b, other)
            assert_same(plan(x, y), x @ y)
            x[:, 0] = y[0] = 1  # an odd sum, which a float that is too short must round
            assert_same(plan(x, y), x @ y)
        x, y = a.copy(), b.copy()
        (x, y)[turn % 2].flat[-turn * 37 % a.size] = value
        assert_same(plan(x, y), x @ y)


@sweep("layout", ["rows", "columns", "padded", "reversed", "swapped"], quick=[])
def test_one_large_value_at_any_corner_of_a_stack(layout):
    a, b = (laid_out(whole(shape, "int64"), layout) for shape in ((3, 70, 301), (3, 301, 45)))
    plan = gs.plan(gs.matmul, a, b, algorithm="bounded")
    with gs.options(threads=3):
        for x in a, b:
            for corner in np.subtract(list(np.ndindex(2, 2, 2)), 1):
                x[tuple(corner)] = 2**53 + 1
                assert_same(plan(a, b), expected(gs.matmul, a, b))
                x[tuple(corner)] = 1


@sweep("dtype", ["int8", "int32", "int64"], quick=[])
def test_wide_sums_with_addends_and_in_place(dtype):
    a, b, c = whole((90, 90), dtype), whole((90, 90), dtype), noise((90, 90), dtype)
    check_exact(gs.gemm, a, b, c=c, alpha=2**40 + 1, beta=-3, bias=c[0].copy(), out=c)
    check_exact(gs.matmul, a, b, out=a)
    check_exact(gs.matmul, b.T, b)


@pytest.mark.parametrize("dtype", [bool, pytest.param("int32", marks=pytest.mark.slow)])
def test_any_nonzero_byte_is_true(dtype):
    a, b = (np.full(shape, x, np.uint8).view(bool) for shape, x in [((9, 2), 2), ((2, 40), 128)])
    for result in results(gs.matmul, a, b, dtype=dtype):
        assert_same(result, np.full((9, 40), 2, dtype))
