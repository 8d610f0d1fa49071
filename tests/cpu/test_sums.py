"""geam, add and subtract. test_overlap.py has the transposes in place."""

import itertools

import numpy as np
import pytest
from support.algorithms import check_exact, results
from support.families import BEST, FAMILIES, family_in_force, tiny_caches
from support.marks import sweep
from support.operands import (
    BLAS_TYPES,
    DTYPES,
    HALVES,
    LAYOUTS,
    laid_out,
    noise,
    poison,
    shifted,
    whole,
)
from support.oracle import assert_same, assert_same_bits

import gemmsmith as gs

FORMS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T.copy().T,
    "adjoint": lambda x: gs.adjoint(x.T.copy()),
    "conjugated": gs.conj,
}


def check_as_numpy(function, a, b, out=None):
    """The same bits, and without `out` the same layout."""
    with np.errstate(all="ignore"):
        like_out = None if out is None else np.empty_like(out)
        wanted = getattr(np, function.__name__)(np.asarray(a), np.asarray(b), out=like_out)
    for result in results(function, a, b, out=out):
        assert_same_bits(result, wanted)
        if out is None:
            moving = np.greater(wanted.shape, 1)
            assert np.array_equal(*(np.compress(moving, x.strides) for x in (result, wanted)))


@sweep(("first", "second", "order"), FORMS, FORMS, "CF", quick=[("adjoint", x, "C") for x in FORMS])
def test_every_pairing_into_either_order(first, second, order):
    for shape in (5, 9), (131, 270):
        a, b = (FORMS[form](noise(shape, complex)) for form in (first, second))
        out = np.empty(shape, complex, order)
        check_as_numpy(gs.subtract, a, b, out)
        a, b = (FORMS[form](whole(shape, complex)) for form in (first, second))
        check_exact(gs.geam, a, b, alpha=2 - 1j, beta=3j, out=out)


@sweep("dtype", DTYPES, quick=["float64", "float16", "int8", "bool"])
def test_every_dtype_equals_numpy(dtype):
    a, b = noise((270, 131), dtype).T, noise((131, 270), dtype)
    check_as_numpy(gs.add, a, b)
    if dtype.kind != "b":
        check_as_numpy(gs.subtract, b, a)


@sweep(("family", "dtype"), FAMILIES, BLAS_TYPES + HALVES, quick=[(BEST, "complex64")])
def test_signed_zeros_infinities_and_subnormals(family, dtype):
    values = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1.5, -1.5, 6e4, 6e-8, 1e-40, 5e-324])
    if dtype.kind == "c":
        values = np.array(list(itertools.product(values, values))).view(complex)[:, 0]
    b = np.tile(values.astype(dtype), (len(values), 1))
    for function, a in (gs.add, b.T.copy()), (gs.subtract, b.T):
        with np.errstate(all="ignore"):
            wanted = getattr(np, function.__name__)(a, b)
        with family_in_force(family):
            for result in results(function, a, b):
                # Which NaN comes out of two is the CPU's choice, and depends on operand order.
                for part in np.real, np.imag:
                    is_number = ~np.isnan(part(wanted))
                    assert_same_bits(part(result)[is_number], part(wanted)[is_number])
                assert_same(result, wanted)


def test_a_copy_keeps_the_sign_of_zero():
    a = np.full((40, 50), -0.0)
    assert_same_bits(gs.geam(a.T, out=np.empty((50, 40))), a.T)
    assert_same_bits(gs.geam(a, alpha=-1), -a)


@sweep("layout", LAYOUTS, quick=["strided", "swapped"])
def test_any_layout_of_each_operand(layout):
    for shape in (6, 7), (131, 270):
        a, b = noise(shape), noise(shape)
        check_as_numpy(gs.add, laid_out(a, layout), b)
        check_as_numpy(gs.add, laid_out(a, "columns"), b, laid_out(poison(shape), layout))


BROADCASTS = [
    *(((), ()), ((5,), ()), ((1,), (7,)), ((6, 1), (1, 7)), ((6, 7), (7,)), ((300, 1), (300, 200))),
    *(((3, 1, 5), (4, 1)), ((2, 1, 4, 1), (3, 1, 5)), ((0, 4), (1, 4)), ((3, 0), (3, 1))),
]


@pytest.mark.parametrize(("first", "second"), BROADCASTS, ids=str)
def test_broadcasting(first, second):
    a, b = noise(first), noise(second)
    assert_same_bits(gs.add(a, b), a + b)
    assert type(gs.add(a, b)) is type(a + b)
    out = poison((2, *np.shape(a + b)))
    check_as_numpy(gs.add, a, b, out)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(4))), ids=str)
def test_axes_in_any_order(axes):
    a = noise((3, 18, 5, 33)).transpose(axes)
    check_as_numpy(gs.add, a, noise(a.shape))
    check_as_numpy(gs.add, a, a)


def test_two_transposes_transpose_nothing():
    a, b = noise((300, 200)), noise((300, 200))
    assert gs.add(a.T, b.T).flags.f_contiguous
    assert "No input needs transposing" in str(gs.plan(gs.add, a.T, b.T))


def test_as_many_dimensions_as_numpy_allows():
    a = noise((2, 3, 2, 5)).reshape(2, *[1] * 60, 3, 2, 5)
    assert_same_bits(gs.add(a.T, a.T.copy()), a.T + a.T)


@pytest.mark.parametrize("shape", [(50_001, 6), (6, 50_001), (512, 512), (1025, 513)], ids=str)
def test_narrow_and_power_of_two_shapes(shape):
    check_as_numpy(gs.add, noise(shape[::-1]).T, noise(shape))


@sweep("dtype", ["float32", "complex128", "int8"], quick=["float32"])
def test_a_streamed_result_at_any_address(dtype):
    a, b = noise((1031, 70), dtype).T, noise((70, 1031), dtype)
    with tiny_caches():
        for offset in 0, 1, 4, 16, 48:
            check_as_numpy(gs.add, a, b, shifted(poison(b.shape, dtype), offset))
            check_as_numpy(gs.add, b, b, shifted(poison(b.shape, dtype), offset))


@pytest.mark.parametrize(
    ("a", "b"), [((4, 3), (4, 2)), ((4, 3), (5, 3)), ((4, 3), (3, 4)), ((2, 4, 3), (3, 4, 3))]
)
def test_each_dimension_is_checked_alone(a, b):
    gs.add(np.ones(a), np.ones(a))  # a plan that the wrong call must not find
    for x, y in (a, b), (b, a):
        with pytest.raises(ValueError, match="do not broadcast"):
            gs.add(np.ones(x), np.ones(y))
        with pytest.raises(ValueError, match="out has shape"):
            gs.add(np.ones(x), np.ones(x), out=np.ones(y))


@pytest.mark.parametrize(("dtype", "number"), [("f", 0.1), ("b", 3), ("b", 0.5), ("f", 1j)])
def test_python_numbers_are_weak(dtype, number):
    a = noise((4, 5), dtype)
    assert_same_bits(gs.subtract(number, a), number - a)
