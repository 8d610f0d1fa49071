"""`np.linalg` on stacks under `accelerate`: which calls are taken, failures, and resources."""

import tracemalloc

import numpy as np
import pytest
from support.accelerated import outcome, takers
from support.factorizations import adjoint, every_stack_taken
from support.operands import noise, whole
from support.oracle import assert_same_bits
from support.seeds import generator

import gemmsmith as gs
from gemmsmith._accelerate import deferred

L = np.linalg
FUNCTIONS = {
    **{name: getattr(L, name) for name in ("inv", "det", "slogdet", "cholesky", "qr")},
    **{name: getattr(L, name) for name in ("eigh", "eigvalsh", "svd", "svdvals")},
    "solve": lambda a: L.solve(a, np.ones(a.shape[-1])),
}


def definite(*shape, dtype="float64"):
    x = noise(shape, dtype)
    return x @ adjoint(x) + np.eye(shape[-1])


def parts(result):
    return list(result) if isinstance(result, tuple) else [result]


def is_taken(function, *args):
    with gs.accelerate(), takers() as taken:
        function(*args)
    return bool(taken) and all(taken)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_long_stacks_of_small_matrices_are_taken_whole(name):
    a = definite(100, 4, 5, 5)
    with every_stack_taken() as left:
        actual = FUNCTIONS[name](a)
    assert not any(left)
    for x, y in zip(parts(actual), parts(FUNCTIONS[name](a)), strict=True):
        assert np.allclose(np.abs(x), np.abs(y))
    assert is_taken(FUNCTIONS[name], definite(500, 4, 3, 3))
    assert not is_taken(FUNCTIONS[name], definite(3, 3))
    assert not is_taken(FUNCTIONS[name], definite(3, 60, 60))


def test_a_short_stack_is_left_unless_the_signs_are_free():
    a = definite(1, 8, 8)
    assert not is_taken(L.inv, a)
    assert is_taken(L.eigh, a) and is_taken(L.svd, a)


@pytest.mark.parametrize("function", [L.eigh, L.svd])
def test_chunks_of_a_stack_have_the_bits_of_the_whole(function):
    a = definite(100, 4, 4, dtype="complex128")
    with gs.accelerate():
        wanted, chunks = function(a), [function(x) for x in np.split(a, [1, 3, 10, 50])]
    for x, pieces in zip(wanted, zip(*chunks, strict=True), strict=True):
        assert_same_bits(np.concatenate(pieces), x)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, 0.0, -1.0, 1e308, 5e-324])
@pytest.mark.parametrize("n", [3, 6])
def test_a_bad_matrix_gets_numpys_outcome_and_disturbs_no_other(name, bad, n):
    if name == "svd" and bad == np.inf:
        bad = np.nan  # LAPACK itself may never return
    good = definite(40, n, n)
    a = good.copy()
    a[17] = bad
    wanted, wanted_warnings = outcome(FUNCTIONS[name], a)
    with every_stack_taken() as left:
        clean, (actual, warnings) = FUNCTIONS[name](good), outcome(FUNCTIONS[name], a)
    assert type(actual) is type(wanted) and warnings == wanted_warnings
    if isinstance(wanted, Exception):
        assert str(actual) == str(wanted)
        return
    for x, y, z in zip(parts(actual), parts(wanted), parts(clean), strict=True):
        assert_same_bits(np.delete(x, 17, 0), np.delete(z, 17, 0))
        if name == "qr":  # Q is ours, from LAPACK's reflectors
            assert np.allclose(x[17], y[17], equal_nan=True)
        elif any(left):
            assert_same_bits(x[17:18], y[17:18])
    assert any(left) or bad in (0, -1)


@pytest.mark.parametrize("n", [3, 5])
def test_exactly_singular_matrices_get_numpys_determinants(n):
    a = whole((3000, n, n - 1)) @ whole((3000, n - 1, n))
    with gs.accelerate():
        determinants, signs = L.det(a), L.slogdet(a).sign
    assert_same_bits(determinants, L.det(a))
    assert_same_bits(signs, L.slogdet(a).sign)


def test_no_flag_of_ours_reaches_errstate():
    a = definite(13, 4, 4) * 1e-100
    a[::2] = np.eye(4)
    with np.errstate(all="raise"), every_stack_taken():
        assert np.allclose(L.slogdet(a).sign, 1)
        with pytest.raises(FloatingPointError, match="underflow"):
            L.det(a)


@pytest.mark.parametrize(("rows", "cols", "rank"), [(3, 3, 1), (3, 3, 2), (8, 5, 3), (4, 9, 2)])
def test_rank_deficient_stacks_converge_and_keep_their_rank(rows, cols, rank):
    a = whole((2000, rows, rank)) @ whole((2000, rank, cols))
    ranks, inverses = L.matrix_rank(a), L.pinv(a, 1e-12)
    with every_stack_taken() as left:
        assert (L.matrix_rank(a) == ranks).all()
        assert np.allclose(L.pinv(a, 1e-12), inverses)
    assert sum(left) < 20


def test_small_values_of_a_diagonal_are_kept():
    values = np.geomspace(1e-60, 1, 5)
    a = np.array([np.diag(generator().permutation(values)) for _ in range(20)])
    with every_stack_taken():
        assert (L.eigvalsh(a) == values).all() and (L.svdvals(a) == values[::-1]).all()


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "bool", ">f8"])
def test_other_dtypes_give_numpys_values(dtype):
    a = (np.abs(whole((200, 3, 3))) + 9 * np.eye(3)).astype(dtype)
    with gs.accelerate():
        actual = L.det(a)
    assert actual.dtype == np.float64 and np.allclose(actual, L.det(a))


@pytest.mark.parametrize(
    "shapes", [[(50, 3, 3), (49, 3, 1)], [(50, 3, 3), (50, 2, 1)], [(50, 3, 3), (4,)]], ids=str
)
def test_wrong_shapes_get_numpys_error(shapes):
    operands = [noise(x) for x in shapes]
    with gs.accelerate():
        actual, _ = outcome(L.solve, *operands)
    assert isinstance(actual, ValueError) and str(actual) == str(outcome(L.solve, *operands)[0])


def test_ever_new_lengths_share_a_plan(own_context):
    a = definite(1024, 3, 3)
    with gs.accelerate():
        for count in range(513, 1025):
            L.inv(a[:count])
    assert own_context.cache_info().currsize <= 2  # one is for the product that made `a`


@pytest.mark.parametrize("is_singular", [False, True])
def test_memory_beyond_the_result_does_not_grow_with_the_stack(is_singular, monkeypatch):
    monkeypatch.setattr(deferred, "_CHUNK_ELEMENTS", 1 << 12)
    a = np.broadcast_to(np.ones((3, 3)) + np.eye(3) * (not is_singular), (400_000, 3, 3))
    with gs.accelerate():
        L.det(a)
        tracemalloc.start()
        result = L.det(a)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert np.allclose(result, 0 if is_singular else 4)
    assert peak < 1.1 * result.nbytes
