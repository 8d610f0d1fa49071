"""Products in fewer multiplications: exact for integers, and within their own bound for floats."""

import contextlib

import numpy as np
import pytest
from support.algorithms import algorithms_for, check_exact, cold_plan
from support.families import BEST, FAMILIES, MIXED_TILES, every_scheme, family_in_force, tiny_caches
from support.marks import sweep
from support.operands import BLAS_TYPES, noise, poison, whole
from support.oracle import assert_same

import gemmsmith as gs

M, K, N = 70, 601, 85


@contextlib.contextmanager
def normwise(tile=MIXED_TILES[0]):
    with every_scheme(tile), gs.options(accuracy="normwise"):
        yield


def tiles_for(x):
    """A complex product has a scheme without the mixed tile too."""
    return (*MIXED_TILES, None) if x.dtype.kind == "c" else MIXED_TILES


def by_scheme(function, *args, tile=MIXED_TILES[0], **kwargs):
    with normwise(tile):
        return cold_plan(function, *args, algorithm="bilinear", **kwargs)(*args, **kwargs)


def assert_within_the_bound(a, b):
    """The bound without its factor of k + 400, which only contrived roundings need."""
    wide = np.complex128 if a.dtype.char in "fF" else np.clongdouble
    exact = a.astype(wide) @ b.astype(wide)
    sizes = np.outer(abs(a).max(1).astype(float), abs(b).max(0))
    for tile in tiles_for(a):
        error = abs(by_scheme(gs.matmul, a, b, tile=tile) - exact)
        assert error.any()
        assert (error <= len(b) * np.finfo(a.dtype).eps * sizes).all()


def grades(count, dtype, decades):
    return np.logspace(-decades, decades, count).astype(dtype)


def scaled_lines(a, b):
    return a * grades(M, a.dtype, 9)[:, None], b * grades(N, a.dtype, -9)


def unlike_factors(a, b):
    return a * 2.0**30, b * 2.0**-60


def subnormal_rows(a, b):
    """Their products are normal numbers."""
    limits = np.finfo(a.dtype)
    return a * (limits.smallest_subnormal * 64), b * 2.0 ** (limits.maxexp // 4 + 4)


def subnormal_columns(a, b):
    return subnormal_rows(b, a)[::-1]


def graded_along_k(a, b):
    return a * grades(K, a.dtype, 4), b * grades(K, a.dtype, -4)[:, None]


def nearly_cancelling(a, b):
    return np.hstack([a, -a * (1 + 1e-4)]), np.vstack([b, b])


def with_lines_of_zeros(a, b):
    a[3], b[:, 5], a[9, :400] = 0, 0, 0
    return a, b


def one_part_far_larger(a, b):
    """A line's scale must follow whichever part is the larger."""
    unit = 1j if a.dtype.kind == "c" else 1
    a[::2] += a[::2].real * (unit * 2.0**20)
    b[:, ::3] += b[:, ::3].real * (unit * 2.0**12)
    return a, b


CHANGES = (
    one_part_far_larger,
    scaled_lines,
    unlike_factors,
    subnormal_rows,
    subnormal_columns,
    graded_along_k,
    nearly_cancelling,
    with_lines_of_zeros,
)
HARD = {change.__name__: change for change in CHANGES}


@sweep(
    ("change", "dtype"),
    HARD,
    BLAS_TYPES,
    quick=[*((x, "float32") for x in HARD), ("one_part_far_larger", "complex64")],
)
def test_the_bound(change, dtype):
    assert_within_the_bound(*HARD[change](noise((M, K), dtype), noise((K, N), dtype)))


@sweep(
    ("family", "dtype"), FAMILIES, ["float64", "complex64", "int64"], quick=[(BEST, "complex64")]
)
def test_whole_numbers_come_out_exact_across_blocks(family, dtype):
    a, b = whole((M, K), dtype), whole((N, K), dtype).T
    with family_in_force(family), tiny_caches():
        for tile in tiles_for(a):
            assert_same(by_scheme(gs.matmul, a, gs.conj(b), tile=tile), a @ b.conj())


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_wrapping_integers_get_the_identity_by_default(dtype):
    a, b = noise((M, K), dtype), noise((K, N), dtype)
    assert_same(gs.plan(gs.matmul, a, b, algorithm="bilinear")(a, b), a @ b)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_floats_never_get_a_scheme_by_default(dtype):
    a = np.ones((400, 400), dtype)
    with every_scheme():
        assert "bilinear" not in algorithms_for(gs.matmul, a, a.copy())


def test_a_large_complex_product_changes_with_the_option_alone():
    a, b = noise((900, 900), "complex64"), noise((900, 900), "complex64")
    before = gs.matmul(a, b), gs.einsum("ij,jk", a, b)
    with gs.options(accuracy="normwise"):
        during = gs.matmul(a, b), gs.einsum("ij,jk", a, b)
        with gs.accelerate():
            assert_same(a @ b, during[0])
        with gs.options(accuracy="elementwise"):
            assert_same(gs.matmul(a, b), before[0])
    for usual, fast in zip(before, during, strict=True):
        assert 0 < abs(usual - fast).max() < 1e-3
    assert_same(gs.matmul(a, b), before[0])


@sweep(
    ("value", "dtype"),
    ["nan", "inf", "huge"],
    BLAS_TYPES,
    quick=[("inf", "float32"), ("huge", "complex64")],
)
def test_special_values_go_where_they_go_by_default(value, dtype):
    for side in range(2):
        pair = [noise((M, K), dtype), noise((K, N), dtype)]
        pair[side][-1, -1] = np.finfo(dtype).max / 8 if value == "huge" else float(value)
        usual = cold_plan(gs.matmul, *pair, algorithm="blocked")(*pair)
        assert_same(by_scheme(gs.matmul, *pair), usual)


@sweep("dtype", BLAS_TYPES, quick=["complex64"])
def test_gram_stays_hermitian(dtype):
    a = noise((K, 150), dtype)
    for tile in tiles_for(a):
        result = by_scheme(gs.gram, a, tile=tile)
        assert_same(result, result.conj().T)
        np.testing.assert_allclose(result, a.conj().T @ a, atol=K * 30 * np.finfo(dtype).eps)


@sweep(("dtype", "k"), [*BLAS_TYPES, "int64"], [8, 40], quick=[("float32", 8)])
def test_a_shallow_symmetric_product_fills_both_triangles(dtype, k):
    a = whole((108, k), dtype)
    with normwise():
        check_exact(gs.matmul, a, a.T, out=poison((108, 108), dtype))


@sweep("dtype", BLAS_TYPES, quick=["float32"])
def test_bits_do_not_follow_threads(dtype):
    a, b = noise((333, K), dtype), noise((K, 290), dtype)
    results = []
    for threads in (1, 2, 7, 64):
        with normwise(), gs.options(threads=threads):
            results.append(gs.plan(gs.matmul, a, b, algorithm="bilinear")(a, b))
    for result in [*results[1:], by_scheme(gs.matmul, a, b)]:
        assert_same(result, results[0])


def test_an_unknown_accuracy_is_refused():
    with pytest.raises(ValueError, match="'elementwise' or 'normwise', not 'fast'"):
        gs.options(accuracy="fast").__enter__()
