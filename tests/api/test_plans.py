"""gs.plan."""

import copy
import pickle

import numpy as np
import pytest
from support.algorithms import algorithms_for
from support.guards import unreadable
from support.operands import LAYOUTS, laid_out, poison, shifted, whole
from support.oracle import assert_same, assert_same_bits, expected

import gemmsmith as gs
from gemmsmith._cpu.jit import loader


@pytest.fixture
def a():
    return whole((6, 6))


@pytest.fixture
def b():
    return whole((6, 6))


@pytest.mark.parametrize("name", ["matmul", "gemm", "gram", "geam", "add", "subtract"])
def test_each_function_is_planned_without_touching_an_element(name, a, b):
    function, count = getattr(gs, name), 1 if name == "gram" else 2
    plan = gs.plan(function, *(unreadable((6, 6)) for _ in range(count)), out=unreadable((6, 6)))
    assert isinstance(plan, gs.Plan)
    assert_same(plan(*(a, b)[:count]), expected(function, *(a, b)[:count]))


def test_planned_scalars_are_defaults(a, b):
    c = whole((6, 6))
    plan = gs.plan(gs.gemm, a, b, c=c, alpha=2.0)
    assert_same(plan(a, b, c=c), 2 * a @ b + c)
    assert_same(plan(a, b, c=c, alpha=3.0), 3 * a @ b + c)
    assert_same(plan(a, b, c=unreadable(c.shape), beta=0), 2 * a @ b)
    assert_same(plan(unreadable(a.shape), b, c=c, alpha=0), c)
    assert_same(plan(a, b, c=c), 2 * a @ b + c)
    with pytest.raises(TypeError, match="complex"):
        plan(a, b, c=c, alpha=1j)


def test_any_valid_out_will_do(a, b):
    plan, wanted = gs.plan(gs.matmul, a, b, out=np.empty((6, 6))), a @ b
    for out in *(laid_out(poison((6, 6)), x) for x in LAYOUTS), poison((6, 6), "f"), a:
        assert plan(a, b, out=out) is out
        assert_same(out, wanted.astype(out.dtype))
    with pytest.raises(ValueError, match=r"\(6, 5\)"):
        plan(a, b, out=np.empty((6, 5)))
    with pytest.raises(ValueError, match="read-only"):
        plan(a, b, out=np.broadcast_to(b, b.shape))


def test_inputs_may_move_or_come_as_lists(a, b):
    plan = gs.plan(gs.matmul, a, b)
    assert_same(plan(shifted(a, 3), b.tolist()), a @ b)


CHANGES = {
    "shape": lambda x: x[:5],
    "strides": lambda x: x.T,
    "dtype": lambda x: x.view(np.int64),
    "byte order": lambda x: x.astype(">f8"),
    "dimensions": lambda x: x[None],
}


@pytest.mark.parametrize("change", CHANGES)
def test_other_inputs_are_refused(change, a, b):
    plan, out = gs.plan(gs.matmul, a, b), np.zeros((6, 6))
    with pytest.raises(ValueError, match=r"a was planned as float64 of shape \(6, 6\)"):
        plan(CHANGES[change](a), b, out=out)
    assert not out.any()


def test_an_input_can_be_neither_added_nor_dropped(a, b):
    with pytest.raises(ValueError, match="c was planned as absent"):
        gs.plan(gs.gemm, a, b)(a, b, c=a)
    with pytest.raises(ValueError, match="but is absent"):
        gs.plan(gs.gemm, a, b, c=a)(a, b)


def test_a_plan_says_what_will_run():
    a, b = whole((100_003, 5)).T, whole((100_003, 3))
    plan = gs.plan(gs.matmul, a, b)
    assert (plan.algorithm, plan.kernel) == ("split_k", gs.kernels()[0])
    assert all(x in str(plan) for x in ("split_k", plan.kernel, "(5, 100003)", "slices"))
    assert "split_k" in repr(plan)


def test_an_algorithm_that_does_not_apply_is_refused_with_those_that_do(a, b):
    assert "few_rows" not in algorithms_for(gs.matmul, a, b)
    with pytest.raises(ValueError, match=r"'few_rows' does not apply.*blocked"):
        gs.plan(gs.matmul, a, b, algorithm="few_rows")
    assert gs.plan(gs.matmul, a, b, algorithm="blocked").algorithm == "blocked"


@pytest.mark.parametrize("function", [gs.matmul, gs.add])
@pytest.mark.parametrize("side", [1, 4, 100, 300])
def test_the_algorithm_that_a_plan_chooses_can_be_asked_for_by_name(function, side):
    a = whole((side, side))
    chosen = gs.plan(function, a, a).algorithm
    forced = gs.plan(function, a, a, algorithm=chosen)
    assert forced.algorithm == chosen and np.array_equal(forced(a, a), function(a, a))


def test_a_plan_keeps_its_family_and_outlives_its_context(a, b):
    with gs.Context() as context, gs.options(kernel="generic"):
        plan = gs.plan(gs.matmul, a, b)
    context.cache_clear()
    del context
    loaded = loader.count()
    assert_same(plan(a, b), a @ b)
    assert (plan.kernel, loader.count()) == ("generic", loaded)


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy])
def test_a_plan_cannot_be_pickled(duplicate, a, b):
    with pytest.raises(TypeError, match="cannot be pickled"):
        duplicate(gs.plan(gs.matmul, a, b))


def test_only_our_functions_with_valid_arguments_are_planned(a, b):
    with pytest.raises(TypeError, match=r"one of gs\.matmul"):
        gs.plan(np.matmul, a, b)
    with pytest.raises(TypeError, match="'alpha'"):
        gs.plan(gs.matmul, a, b, alpha=2)
    with pytest.raises(ValueError, match="inner dimensions"):
        gs.plan(gs.matmul, a, b[:5])


def test_past_the_cap_on_kernels_shapes_share_the_general_ones(monkeypatch):
    monkeypatch.setattr(loader, "_MAX_KERNELS", 0)
    loaded = []
    for n in range(20, 30):
        a = np.sqrt(abs(whole((n, n))))
        assert_same_bits(gs.plan(gs.matmul, a, a)(a, a), gs.matmul(a, a))
        loaded.append(loader.count())
    assert loaded[0] == loaded[-1]
