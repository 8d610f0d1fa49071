"""A product of bools stops once its results are all true, and no sooner."""

import numpy as np
import pytest
from support.algorithms import check_exact, runners
from support.families import BEST, FAMILIES, family_in_force, tiny_caches
from support.guards import true_with_a_hole
from support.operands import laid_out
from support.processes import isolated
from support.seeds import generator

import gemmsmith as gs


def half_true(*shape):
    return generator().random(shape) < 0.5


def with_late_results(m, n, k):
    """Most results are true at once. Those of one row wait for a term each, or for ever."""
    a, b, random = half_true(m, k), half_true(k, n), generator()
    a[m - 1], b[:, n - 1] = False, False
    a[m - 1, [k // 2, k - 17, k - 1]] = True
    b[random.integers(k), n - 1] = True
    return a, b


@pytest.mark.parametrize(
    "family", [x if x == BEST else pytest.param(x, marks=pytest.mark.slow) for x in FAMILIES]
)
@pytest.mark.parametrize("layouts", [("columns", "rows"), ("rows", "columns")])
def test_results_that_turn_true_late_or_never(family, layouts):
    with family_in_force(family), tiny_caches():
        for m, n, k in (1, 70, 3001), (13, 37, 9001):
            for factors in with_late_results(m, n, k), (half_true(m, k), half_true(k, n)):
                check_exact(gs.matmul, *map(laid_out, factors, layouts))


@pytest.mark.parametrize("threads", [1, 3])
def test_one_late_result_wherever_it_is(threads):
    m, n, k = 9, 21, 40_000
    for i, j, p in (0, 0, 700), (8, 20, k - 1), (4, 7, k - 17), (8, 16, k // 2), (3, 8, None):
        a, b = np.ones((2, m, k), bool), np.ones((2, k, n), bool)
        a[1, i, 1::2] = b[1, ::2, j] = False
        if p is not None:
            a[1, i, p] = b[1, p, j] = True
        with gs.options(threads=threads):
            # An out that starts all true must not be taken for finished sums.
            check_exact(gs.matmul, a, b, out=np.ones((2, m, n), bool))


def test_a_triangle_and_a_group_of_axes():
    x = half_true(5000, 150)
    assert gs.gram(x).all()
    x[:-40, 77] = x[-40:, 3] = False
    np.testing.assert_array_equal(gs.gram(x), x.T @ x)
    a, b = half_true(40, 7, 48), half_true(40, 9, 48)
    assert gs.einsum("pik,pjk->ij", a, b).all()
    a[:-1, 2] = b[-1, 5] = False
    np.testing.assert_array_equal(gs.einsum("pik,pjk->ij", a, b), np.einsum("pik,pjk->ij", a, b))


@pytest.mark.parametrize("is_along_k", [False, pytest.param(True, marks=pytest.mark.slow)])
@isolated
def test_later_terms_are_not_even_read(is_along_k):
    side, k = 20, 1 << 19

    def factor():
        if is_along_k:
            return true_with_a_hole((side, k), k // 8, k - 64)
        return true_with_a_hole((1, k * side), k // 8 * side, (k - 64) * side).reshape(k, side).T

    a, b = factor(), factor().T
    with gs.options(threads=1):
        for _, runner in runners(gs.matmul, a, b):
            assert runner(a, b).all()
