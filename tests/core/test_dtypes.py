"""Promotion, `dtype=`, casting to `out`, and mixed operands."""

import itertools
from datetime import date, timedelta
from fractions import Fraction

import numpy as np
import pytest
from support.algorithms import algorithms_for, check_exact, problem_of, results
from support.marks import sweep
from support.operands import BFLOAT16, DTYPES, laid_out, noise, poison, whole
from support.oracle import assert_same, assert_same_bits, expected

import gemmsmith as gs

NUMPYS = [x for x in DTYPES if x != BFLOAT16]


def outcome(function, *args, **kwargs):
    """The dtype of the result, or TypeError. For our functions, nothing is compiled."""
    try:
        if isinstance(function, np.ufunc):
            return function(*args, **kwargs).dtype
        return problem_of(function, *args, **kwargs).result.dtype
    except TypeError:
        return TypeError


@pytest.mark.parametrize("name", ["matmul", "add", "subtract"])
def test_promotion_and_casting_are_numpys(name):
    ours, numpys = getattr(gs, name), getattr(np, name)
    for x, y in itertools.product(
        [np.zeros((2, 2), x) for x in (*NUMPYS, "g", "G", "O")], repeat=2
    ):
        assert outcome(ours, x, y) == outcome(numpys, x, y), (x.dtype, y.dtype)
        assert outcome(ours, x, x, out=y) == outcome(numpys, x, x, out=y), (x.dtype, y.dtype)
        if name == "matmul":
            assert outcome(ours, x, x, dtype=y.dtype) == outcome(numpys, x, x, dtype=y.dtype)


def test_bfloat16_promotes_as_in_numpys_add():
    x = np.ones((2, 2), BFLOAT16)
    for y in (np.ones((2, 2), dtype) for dtype in DTYPES):
        assert outcome(gs.add, x, y) == outcome(gs.add, y, x) == outcome(np.add, x, y), y.dtype
    assert outcome(gs.matmul, x, x) == BFLOAT16


@sweep("dtype", DTYPES, quick=DTYPES)
def test_a_small_product_of_each_dtype(dtype):
    a, b = whole((7, 9), dtype), whole((9, 37), dtype)
    assert_same(gs.matmul(a, b), expected(gs.matmul, a, b))
    assert "numpy" not in algorithms_for(gs.matmul, a, b)


@sweep("first", DTYPES, quick=[])
def test_every_mixture_of_two(first):
    for second in DTYPES:
        print(second)
        a, b = whole((7, 9), first), whole((9, 37), second)
        assert_same(gs.matmul(a, b), expected(gs.matmul, a, b))
        a, b = noise((37, 9), first).T, noise((9, 37), second)
        with np.errstate(all="ignore"):
            assert_same_bits(gs.add(a, b), a + b)


MIXTURES = ["dD", "Dd", "fD", "Fd", "fd", "df", "ef", "if", "fq", "bB", "qQ", "?f", "h?", "eF"]


@sweep("codes", MIXTURES, quick=["dD", "if"])
def test_mixtures_through_every_algorithm(codes):
    check_exact(gs.matmul, whole((13, 300), codes[0]), whole((300, 290), codes[1]))
    check_exact(gs.matmul, whole((3, 3000), codes[0]), whole((5, 3000), codes[1]).T)


def test_a_real_factor_does_not_spread_infinity_into_the_other_part():
    a, b = np.full((3, 1), 2.0), np.full((1, 5), complex(np.inf, 1))
    assert_same(gs.matmul(a, b), np.full((3, 5), complex(np.inf, 2)))


@sweep("source", NUMPYS, quick=[])
def test_every_cast_to_out(source):
    a, b = noise((9, 37), source), noise((9, 37), source)
    for target in (x for x in NUMPYS if np.can_cast(source, x, "same_kind")):
        with np.errstate(all="ignore"):
            wanted = np.add(a, b, out=poison(a.shape, target))
        assert_same_bits(gs.add(a, b, out=poison(a.shape, target)), wanted)


@sweep("codes", ["bi", "df", "fd", "fD", "ef", "qb", "?d"], quick=["bi"])
def test_a_product_is_finished_in_its_own_type_and_then_cast(codes):
    a, b = whole((13, 600), codes[0]), whole((600, 37), codes[0])
    check_exact(gs.matmul, 7 * a if codes[0] in "be" else a, b, out=poison((13, 37), codes[1]))


@sweep("codes", ["bi", "Bi", "hq", "?i", "fd", "ef", "id", "fD"], quick=["?i"])
def test_dtype_widens_the_sum(codes):
    a, b = noise((13, 600), codes[0]), whole((600, 37), codes[0])
    a = np.round(1000 * a) if a.dtype.kind == "f" else a
    check_exact(gs.matmul, a, b, dtype=codes[1])


@sweep("codes", ["df", "fe", "qb", "DF"], quick=["df"])
def test_dtype_narrows_the_inputs_first(codes):
    a, b = noise((13, 1), codes[0]), noise((13, 1), codes[0])
    assert_same_bits(gs.geam(a, b, dtype=codes[1]), np.add(a, b, dtype=codes[1]))
    for result in results(gs.matmul, a, np.full((1, 5), 3, codes[0]), dtype=codes[1]):
        assert_same(result, (3 * a.astype(codes[1])).repeat(5, 1))


@sweep("dtype", NUMPYS, quick=[])
def test_byte_swapped_operands(dtype):
    a, b, out = (laid_out(whole(x, dtype), "swapped") for x in ((13, 300), (300, 37), (13, 37)))
    check_exact(gs.matmul, a, b, out=out)


@pytest.mark.parametrize("dtype", ["longdouble", "clongdouble", "object"])
def test_long_double_and_object_are_handed_to_numpy(dtype):
    a, b, c = (whole((4, 4), "int64").astype(dtype) for _ in range(3))
    assert "NumPy does the arithmetic" in str(gs.plan(gs.matmul, a, b))
    wanted = 2 * a.dot(b) - c + b[0]
    assert_same(gs.gemm(a, b, c=c, alpha=2, beta=-1, bias=b[0], out=c), wanted)
    assert_same(gs.subtract(gs.adjoint(a), b), a.T - b)
    assert_same(gs.gram(a, weights=[1, 2, 3, 4]), a.T.dot(a * [[1], [2], [3], [4]]))


def test_objects_stay_exact():
    a = np.array([[Fraction(1, 3), 10**30]])
    assert gs.matmul(a, a.T)[0, 0] == Fraction(1, 9) + 10**60
    assert gs.geam(a, alpha=Fraction(1, 7))[0, 0] == Fraction(1, 21)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_activations_in_long_double(activation):
    a, b = noise((4, 5), np.longdouble), noise((5, 6), np.longdouble)
    wanted = expected(gs.gemm, a, b, activation=activation)
    np.testing.assert_allclose(gs.gemm(a, b, activation=activation), wanted, atol=1e-13)


@pytest.mark.parametrize("function", [gs.matmul, gs.geam])
def test_metadata_does_not_leak_into_later_calls(function):
    plain, tagged = np.eye(3), np.eye(3, dtype=np.dtype(float, metadata={"unit": "m"}))
    with gs.Context():
        function(tagged, tagged)
        function(plain, plain, dtype=tagged.dtype)
        assert function(plain, plain).dtype.metadata is None
        assert function(plain, plain, dtype=float).dtype.metadata is None


def test_scalars_keep_the_digits_that_float64_lacks():
    info, one = np.finfo(np.longdouble), np.ones(2, np.clongdouble)
    for x in (1 + info.eps, -1 - info.eps, info.tiny, 1 + info.tiny * 1j, 1 + info.eps + 0j):
        assert (gs.geam(one, alpha=x) == x).all()
        assert (gs.geam(one, one, alpha=0, beta=np.array(x)) == x).all()
    nearly_one = Fraction(10**30 + 1, 10**30)
    assert gs.geam(np.ones(1, object), alpha=nearly_one)[0] == nearly_one
    assert gs.geam(np.ones(1, "int64"), alpha=Fraction(2**60 + 1))[0] == 2**60 + 1


def test_objects_that_subtract_but_do_not_negate():
    early, late = np.array([date(2020, 1, 1)]), np.array([date(2020, 1, 3)])
    assert gs.subtract(late, early)[0] == gs.geam(early, late, alpha=-1)[0] == timedelta(2)
    assert gs.subtract(np.array([{1, 2}]), np.array([{2}]))[0] == {1}
