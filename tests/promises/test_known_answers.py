"""Faults that other libraries have shipped, each through every algorithm."""

import mmap

import numpy as np
import pytest
from support.algorithms import results
from support.marks import posix_only, sweep
from support.operands import whole
from support.oracle import assert_same

import gemmsmith as gs


def check(wanted, function, *args, **kwargs):
    for result in results(function, *args, hot=True, **kwargs):
        assert_same(result, wanted)


def test_zero_beta_hides_nan_in_c():
    a, b, c = np.ones((1000, 3)), np.ones((1000, 5)), np.full((3, 5), np.nan)
    check(np.full((3, 5), 1000.0), gs.gemm, a.T, b, c=c, beta=0)
    check(np.full((3, 5), 1000.0), gs.gemm, a.T, b, c=c, beta=0, out=c)


def test_empty_sum_overwrites_out():
    a, b = np.ones((4, 0)), np.ones((0, 4))
    check(np.zeros((4, 4)), gs.matmul, a, b, out=np.full((4, 4), np.nan))
    check(np.full((4, 4), 6.0), gs.gemm, a, b, c=np.full((4, 4), 3.0), beta=2)


def test_stack_squared_in_place():
    a = np.ones((2, 300, 300))
    check(np.full(a.shape, 300.0), gs.matmul, a, a, out=a)


def test_matrix_plus_its_transpose_in_place():
    x = np.arange(10_000).reshape(100, 100)
    check(x + x.T, gs.add, x, x.T, out=x)
    assert x.sum() == 99_990_000


def test_columns_of_different_lengths_do_not_add():
    with pytest.raises(ValueError, match=r"\(10, 1\) and \(3, 1\)"):
        gs.add(np.ones((10, 1)), np.ones((3, 1)))


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_negative_strides_in_and_out(dtype):
    a = np.arange(100, dtype=dtype).reshape(10, 10)[::-2, ::-2]
    o = np.full((10, 10), -1, dtype)
    for _ in results(gs.matmul, a, a, out=o[::-2, ::-2], hot=True):
        assert o[9, 9] == 28425
        assert np.count_nonzero(o == -1) == 75


@pytest.mark.parametrize("code", ["i8", "f8"])
def test_big_endian_vector(code):
    a, x = np.arange(9, dtype=code).reshape(3, 3), np.arange(3, dtype=f">{code}")
    check(np.array([5, 14, 23], code), gs.matmul, a, x)


@pytest.mark.parametrize(
    ("dtype", "a", "b", "product"),
    [("uint64", 2**63 + 1, 3, 2**63 + 3), ("int64", 2**53 + 1, 1, 2**53 + 1)],
)
def test_integers_too_wide_for_a_float(dtype, a, b, product):
    check(np.array([[product]], dtype), gs.matmul, np.array([[a]], dtype), np.array([[b]], dtype))


def test_int8_sum_too_wide_for_a_float32():
    a, b = np.full((1, 2049), 127, np.int8), np.full((2049, 1), 127, np.int8)
    check(np.array([[33_048_321]], np.int32), gs.matmul, a, b, dtype="int32")


def test_256_truths_do_not_wrap():
    check(np.array([[True]]), gs.matmul, np.ones((1, 256), bool), np.ones((256, 1), bool))


def test_float32_sum_of_ones_passes_two_to_the_24():
    x = np.broadcast_to(np.float32(1), 2**25)
    check(np.float32(33_554_432), gs.matmul, x, x)


def test_zero_times_infinity():
    check(np.full(2, np.nan), gs.matmul, np.zeros(1), np.full((1, 2), np.inf))


@posix_only  # on Windows the file would really be written
@sweep("dtype", ["float32", "int8"], quick=["float32"])
def test_rows_more_than_two_to_the_31_elements_apart(dtype, tmp_path):
    compact = whole((3, 20), dtype)
    step = (2**31 + 5) * compact.itemsize
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(3 * step)
        mapping = mmap.mmap(file.fileno(), 0)
    (tmp_path / "sparse").unlink()
    far, out = (
        np.ndarray((3, 20), dtype, mapping, at, (step, compact.itemsize)) for at in (0, 512)
    )
    far[...] = compact
    square = whole((20, 20), dtype)

    check(compact @ square, gs.matmul, far, square, out=out)
    check(compact.T @ compact, gs.matmul, far.T, compact)
    check(compact.T @ compact, gs.matmul, compact.T, far)
    check(compact.T @ compact, gs.gram, far)
    check(compact @ square + compact, gs.gemm, compact, square, c=far)
    check((compact @ square)[:, None], gs.matmul, far[:, None], square)
    check(2 * compact.T, gs.add, far.T, compact.T.copy(), out=out.T)
