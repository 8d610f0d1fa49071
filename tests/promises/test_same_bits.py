"""Promise 2: bits follow neither threads, addresses, the cache nor the number of calls."""

import hashlib
import itertools

import numpy as np
import pytest
from support.algorithms import cold_plan, runners
from support.operands import laid_out, noise, shifted
from support.oracle import assert_same_bits
from support.processes import isolated, run_python
from support.products import PRODUCTS, factors
from support.seeds import reseed

import gemmsmith as gs
from gemmsmith._cpu.jit import loader

DTYPES = ["float32", *(pytest.param(x, marks=pytest.mark.slow) for x in ("float64", "complex64"))]


def calls(kind, dtype):
    """The operands of the product, bare and with everything that may follow it."""
    a, b = factors(kind, dtype, noise)
    yield (a, b), {}
    shape = np.matmul(a, b).shape
    yield (
        (a, b),
        {"c": noise(shape, dtype), "bias": noise(shape[-1:], dtype), "alpha": 0.7, "beta": 1.3},
    )


def check_any_thread_count(function, *args, **kwargs):
    for name, runner in runners(function, *args, **kwargs):
        with gs.options(threads=1):
            alone = runner(*args, **kwargs)
        for threads in 2, 3, 16:
            print(name, threads)
            with gs.options(threads=threads):
                assert_same_bits(runner(*args, **kwargs), alone)


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_thread_count(kind, dtype):
    check_any_thread_count(gs.matmul, *factors(kind, dtype, noise))


@pytest.mark.slow
def test_any_thread_count_for_problems_that_keep_many_threads_busy():
    tall, square = noise((500_000, 7), "float32"), noise((900, 900), "float32")
    check_any_thread_count(gs.matmul, tall.T, tall[::-1].copy())
    check_any_thread_count(gs.gram, tall)
    check_any_thread_count(gs.gram, square)
    check_any_thread_count(gs.matmul, square, square)
    check_any_thread_count(gs.geam, square.T, square, alpha=0.7, beta=1.3)


@pytest.mark.parametrize("kind", PRODUCTS)
def test_any_address(kind):
    def moved(x, offset):
        return shifted(x, offset) if x.flags.c_contiguous else shifted(x.T, offset).T

    a, b = factors(kind, "float32", noise)
    first = gs.matmul(a, b)
    for offset in 0, 1, 4, 16, 36, 60:
        out = shifted(np.zeros_like(first), offset)
        assert_same_bits(gs.matmul(moved(a, offset), moved(b, 60 - offset), out=out), first)


def test_a_transposed_sum_at_any_address():
    a, b = noise((130, 270), "float32"), noise((270, 130), "float32")
    first = gs.geam(a.T, b, alpha=0.7, beta=1.3)
    for offset in 0, 1, 4, 36:
        out = shifted(np.zeros_like(first), offset)
        gs.geam(shifted(a, 40 - offset).T, b, alpha=0.7, beta=1.3, out=out)
        assert_same_bits(out, first)


@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_plan_gives_the_bits_of_a_first_call(kind, dtype):
    for args, kwargs in calls(kind, dtype):
        with gs.Context():
            first = gs.gemm(*args, **kwargs)
        assert_same_bits(gs.plan(gs.gemm, *args, **kwargs)(*args, **kwargs), first)


@pytest.mark.parametrize(("m", "n", "k"), [(9, 9, 256), (8, 120, 64), (30, 60, 250), (100, 12, 63)])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_medium_product_as_it_leaves_the_program_of_its_class(m, n, k, layout):
    a, b = noise((3, m, k), "float32"), laid_out(noise((3, k, n), "float32"), layout)
    with gs.Context():
        first = gs.matmul(a, b)
    assert_same_bits(cold_plan(gs.matmul, a, b)(a, b), first)


@pytest.mark.parametrize("n", [1, 2, 3, 17])
@pytest.mark.parametrize("k", [15, 16, 200])
def test_a_small_product_whichever_neighbour_was_planned_first(n, k):
    a, b = noise((9, k), "float32"), noise((n, k), "float32").T
    with gs.Context(cache_size=0):
        alone = gs.matmul(a, b)
    for width, depth in (2, 2), (2, 250), (40, 2), (40, 250):
        with gs.Context():
            gs.matmul(np.ones((width, depth), "f"), np.ones((width, depth), "f").T)
            assert_same_bits(gs.matmul(a, b), alone)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("lines", "k"), [(1, 32), (2, 32), (3, 54), (4, 96), (4, 256)])
def test_a_few_strided_lines_either_side_of_where_they_are_copied(lines, k, is_transposed):
    def operands(side, depth, width):
        a, b = noise((side, depth), "float32"), noise((depth, 9), "float32")[:, :width]
        return (b.T, a.T) if is_transposed else (a, b)

    for sizes in itertools.product((31, 32, 900), (k - 1, k), (lines, lines + 1)):
        a, b = operands(*sizes)
        first = gs.matmul(a, b)  # by the program that a neighbour has made
        np.testing.assert_allclose(first, a.astype(float) @ b, atol=1e-4)
        assert_same_bits(cold_plan(gs.matmul, a, b)(a, b), first)
    a, b = operands(33, k, lines)
    first = gs.matmul(a, b)
    assert_same_bits(gs.plan(gs.matmul, a, b)(a, b), first)


@isolated
def test_the_first_call_and_the_millionth():
    a, b = factors("tiny", "float32", noise)
    first, out = gs.matmul(a, b, out=np.empty((3, 5), "f")), np.empty((3, 5), "f")
    loaded = loader.count()
    for _ in range(1_000_000):
        gs.matmul(a, b, out)
    assert loader.count() > loaded, "the shape never became hot"
    assert_same_bits(out, first)


def digest():
    reseed()
    products = [gs.matmul(*factors(kind, "float32", noise)) for kind in ("small", "large", "dot")]
    return hashlib.sha256(b"".join(x.tobytes() for x in products)).hexdigest()


def test_another_process_with_an_empty_kernel_cache_and_a_full_one(tmp_path):
    for threads in 1, 5:
        variables = {"GEMMSMITH_CACHE_DIR": tmp_path, "GEMMSMITH_NUM_THREADS": threads}
        assert run_python(f"import {__name__} as x; print(x.digest())", **variables) == digest()


@pytest.mark.parametrize("transpose", [np.transpose, gs.adjoint])
def test_a_medium_complex_product_by_its_own_transpose_takes_one_triangle(transpose):
    z = noise((150, 150), "complex128")
    z[::3].imag, z[1::7] = 0, 1e-170 * z[1::7]  # for zeros of both signs
    with gs.Context():
        first = gs.matmul(z, transpose(z))
    planned = gs.plan(gs.matmul, z, transpose(z))
    assert "one triangle" in str(planned)
    assert_same_bits(planned(z, transpose(z)), first)
    assert_same_bits(cold_plan(gs.matmul, z, transpose(z))(z, transpose(z)), first)
    np.testing.assert_allclose(first, z @ np.asarray(transpose(z)), atol=1e-11)
