"""matmul's axes, order and casting, and gram's c, alpha and beta."""

import itertools

import numpy as np
import pytest
from support.algorithms import problem_of, results
from support.marks import sweep
from support.operands import noise, whole
from support.oracle import accuracy_check, assert_same

import gemmsmith as gs


@pytest.mark.parametrize("order", "KACF")
@pytest.mark.parametrize(
    ("a", "b", "axes"),
    [
        ((3, 4, 2), (4, 5, 2), [(0, 1), (0, 1), (0, 1)]),
        ((4, 2, 3), (5, 4), [(-1, 0), (1, 0), (2, 0)]),
        ((4,), (4, 2, 5), [0, (0, 2), 0]),
        ((4,), (4,), [(0,), (0,), ()]),
    ],
)
def test_axes(a, b, axes, order):
    a, b = whole(a), whole(b)
    wanted = np.matmul(a, b, axes=axes)
    result = gs.matmul(a, b, axes=axes, order=order)
    assert_same(result, wanted)
    assert result.strides == np.matmul(a, b, axes=axes, order=order).strides
    assert_same(gs.plan(gs.matmul, a, b, axes=axes, order=order)(a, b), wanted)
    out = np.empty_like(wanted)
    assert gs.matmul(a, b, out, axes=axes, order=order) is out
    assert_same(out, wanted)


def test_order_lays_a_matrix_out_as_numpy_does():
    for first, second, order in itertools.product("CF", "CF", "KACFf"):
        a, b = whole((3, 4)).copy(first), whole((4, 5)).copy(second)
        assert gs.matmul(a, b, order=order).strides == np.matmul(a, b, order=order).strides


@pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
def test_casting(casting):
    for x, dtype, out in itertools.product(("d", ">d", "f"), (None, "f", "i"), (None, "f", "i")):
        a, b = (whole((3, 3)) * 1.5).astype(x), whole((3, 3))
        ours, theirs = (
            {"dtype": dtype, "casting": casting, "out": out and np.empty((3, 3), out)} for _ in "ab"
        )
        try:
            wanted = np.matmul(a, b, **theirs)
        except TypeError:
            with pytest.raises(TypeError, match=f"casting rule '{casting}'"):
                gs.matmul(a, b, **ours)
        else:
            assert_same(gs.matmul(a, b, **ours), wanted)


@pytest.mark.parametrize(
    "keywords",
    [
        {"axes": [(0, 1)]},
        {"axes": [(0, 0), (0, 1), (0, 1)]},
        {"axes": [(0, 2), (0, 1), (0, 1)]},
        {"axes": "abc"},
        {"order": "X"},
        {"casting": "X"},
    ],
)
def test_bad_keywords_get_numpys_errors(keywords):
    a = np.eye(2)
    with pytest.raises((TypeError, ValueError)) as numpys:
        np.matmul(a, a, **keywords)
    with pytest.raises(numpys.type):
        gs.matmul(a, a, **keywords)


@sweep(
    "shape, dtypes, weighted",
    [(7, 5), (301, 150), (20_000, 6), (2, 90, 70)],
    ["dd", "DD", "dD", "FF", "ff", "ee"],
    [False, True],
    quick=[((301, 150), "DD", False), ((301, 150), "dD", True)],
)
def test_accumulating_stays_hermitian_to_the_bit(shape, dtypes, weighted):
    a = noise(shape, dtypes[0])
    total = gs.gram(noise(shape, dtypes[1]))
    weights = noise(shape[:-1], a.real.dtype) if weighted else None
    keywords = {"c": total, "alpha": 0.3, "beta": -0.7, "weights": weights}
    check = accuracy_check(gs.gram, a, **keywords)
    for result in results(gs.gram, a, out=total, **keywords):
        check(result)
        assert_same(result, result.conj().mT)


@pytest.mark.parametrize("place", [(3, 140), (140, 3), (149, 149)])
def test_one_element_of_c_may_spoil_the_symmetry(place):
    a, c = whole((301, 150), complex), np.zeros((150, 150), complex)
    c[place] = 1j
    wanted = a.conj().T @ a + c
    assert_same(gs.gram(a, c=c, out=c), wanted)


def test_a_hermitian_c_keeps_the_saving():
    a, c = whole((301, 150)), np.eye(150)
    assert gs.plan(gs.gram, a, c=c)._chosen.cycles < gs.plan(gs.gemm, a.T, a, c=c)._chosen.cycles


def test_grams_zero_scalars_leave_their_operands_unread():
    x, nans = whole((4, 4)), np.full((4, 4), np.nan)
    assert_same(gs.gram(nans, c=x, alpha=0, beta=2), 2 * x)
    assert_same(gs.gram(x, c=nans, beta=0), x.T @ x)
    with pytest.raises(TypeError, match="beta must be a number"):
        gs.gram(x, c=x, beta=x)


def test_a_zero_alpha_leaves_a_sum_that_runs_once():
    a, b, c = np.ones((3, 600, 600))
    assert problem_of(gs.gemm, a, b, c=c, alpha=0).k == 0
    with gs.options(threads=2):
        assert (gs.gemm(a, b, c=c, alpha=0, beta=2, out=c) == 2).all()
