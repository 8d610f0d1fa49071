"""Layouts, stacks, long sums and Gram matrices, through every algorithm."""

import itertools

import numpy as np
import pytest
from support.algorithms import check_exact, cold_plan
from support.marks import sweep
from support.operands import BLAS_TYPES, DTYPES, LAYOUTS, laid_out, poison, whole
from support.oracle import assert_same, expected
from support.products import PRODUCTS, factors

import gemmsmith as gs


@sweep(("role", "layout"), ["a", "b", "c", "out"], LAYOUTS[1:], quick=[("b", "reversed")])
def test_any_layout_of_each_operand(role, layout):
    for m, n, k in (5, 7, 3), (53, 71, 530):
        x = {"a": whole((m, k)), "b": whole((k, n)), "c": whole((m, n)), "out": poison((m, n))}
        x[role] = laid_out(x[role], layout)
        check_exact(gs.gemm, x.pop("a"), x.pop("b"), **x)


FORMS = {"plain": np.asarray, "conjugated": gs.conj, "adjoint": lambda x: gs.adjoint(x.T.copy())}


@sweep(("left", "right"), FORMS, FORMS, quick=[("adjoint", "conjugated")])
def test_conjugated_factors(left, right):
    for m, n, k in (5, 7, 3), (29, 37, 300):
        a, b, c = (whole(shape, complex) for shape in ((m, k), (k, n), (m, n)))
        check_exact(gs.gemm, FORMS[left](a), FORMS[right](b), c=gs.conj(c), alpha=1 + 2j, beta=-1j)


@sweep(("kind", "dtype"), PRODUCTS, ["float64", "complex64"], quick=[("tiny", "float64")])
def test_each_kind_with_its_sizes_compiled_in(kind, dtype):
    check_exact(gs.matmul, *factors(kind, dtype), hot=True)


SHAPES = [
    *(((4,), (4,)), ((4,), (4, 5)), ((3, 4), (4,)), ((4,), (2, 4, 5)), ((2, 3, 4), (4,))),
    *(((7, 3, 4), (4, 5)), ((3, 4), (7, 4, 5)), ((1, 3, 4), (7, 4, 5))),
    *(((2, 1, 3, 4), (7, 4, 5)), ((2, 3, 1, 2, 3, 4), (3, 2, 1, 4, 5)), ((9, 1, 4), (9, 4, 1))),
    *(((0, 4), (4, 5)), ((3, 4), (4, 0)), ((0, 3, 4), (1, 4, 5)), ((0,), (0,)), ((2, 3, 0), (0,))),
]


@pytest.mark.parametrize(("a", "b"), SHAPES, ids=str)
def test_vectors_stacks_and_empty_axes_as_in_numpy(a, b):
    a, b = whole(a), whole(b)
    check_exact(gs.matmul, a, b)
    assert type(gs.matmul(a, b)) is type(a @ b)


def test_a_result_broadcasts_into_the_leading_axes_of_out():
    check_exact(gs.matmul, whole((3, 4)), whole((4, 5)), out=poison((2, 3, 5)))


@sweep("axes", list(itertools.permutations(range(4))), quick=[(2, 3, 0, 1), (1, 2, 0, 3)])
def test_stacks_whose_axes_are_stored_in_any_order(axes):
    def stored(x):
        return x.transpose(axes).copy().transpose(np.argsort(axes))

    a, b = stored(whole((3, 21, 4, 5))), stored(whole((3, 21, 5, 6)))
    check_exact(gs.matmul, a, b)
    check_exact(gs.matmul, a, b[0, 0], out=stored(poison((3, 21, 4, 6))))


@sweep("side", [1, 2, 3, 4, 5, 8, 16, 33], quick=[3])
def test_a_long_stack_across_threads(side):
    a, b = whole((2, 1501, side, side)), whole((1501, side, side))
    with gs.options(threads=3):
        check_exact(gs.matmul, a, b, hot=True)


def test_a_shared_factor_with_addends_that_cannot_be_folded():
    a, b = whole((50, 3, 4)), whole((4, 5))
    check_exact(gs.gemm, a, b, c=whole((3, 5)))
    check_exact(gs.gemm, a, b, c=whole((50, 1, 5)), out=poison((50, 4, 5))[:, :3])


@sweep(("dtype", "layout"), BLAS_TYPES, ["rows", "columns"], quick=[])
def test_split_k_at_every_width(dtype, layout):
    c = whole((64, 64), dtype)
    for m, n in zip(range(1, 65), np.random.default_rng(0).permutation(64) + 1, strict=True):
        a, b = (laid_out(whole((6007, width), dtype), layout) for width in (m, n))
        args, kwargs = (gs.adjoint(a), b), {"c": c[:m, :n], "alpha": 2, "beta": 3}
        plan = cold_plan(gs.gemm, *args, algorithm="split_k", **kwargs)
        assert_same(plan(*args, **kwargs), expected(gs.gemm, *args, **kwargs))


@sweep("dtype", DTYPES, quick=["float64", "complex64"])
def test_split_k_updates_a_result_in_place(dtype):
    a, b, c = whole((100_003, 5), dtype), whole((100_003, 3), dtype), whole((5, 3), dtype)
    wanted = expected(gs.gemm, gs.adjoint(a), b, c=c)
    plan = gs.plan(gs.gemm, gs.adjoint(a), b, c=c, algorithm="split_k")
    assert plan.algorithm == "split_k"
    with gs.options(threads=3):
        assert_same(plan(gs.adjoint(a), b, c=c, out=c), wanted)


@sweep("dtype", DTYPES, quick=["float32"])
def test_gram(dtype):
    a = whole((301, 53), dtype)
    check_exact(gs.gram, laid_out(a, "columns"))
    check_exact(gs.gram, a, weights=whole(301, a.real.dtype))


@sweep("layout", LAYOUTS, quick=[])
def test_a_triangle_is_mirrored_into_any_layout(layout):
    a = whole((70, 290), "complex64")
    check_exact(gs.gram, a, out=laid_out(poison((290, 290), a.dtype), layout))
    check_exact(gs.matmul, a, gs.adjoint(a), out=laid_out(poison((70, 70), a.dtype), layout))


def test_gram_of_stacks_and_of_a_conjugate():
    check_exact(gs.gram, whole((3, 1, 20, 4)), weights=whole((5, 20)))
    check_exact(gs.gram, gs.conj(whole((20, 4), complex)))


def test_a_matrix_by_its_own_transpose_computes_one_triangle():
    a = whole((300, 200), "float32")
    for args in (a.T, a), (a, a.T), (gs.adjoint(a), a):
        assert "one triangle" in str(gs.plan(gs.matmul, *args))
    assert "one triangle" not in str(gs.plan(gs.matmul, a.T, a.copy()))
