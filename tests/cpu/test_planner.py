"""What the planner may and may not let change the order of a sum."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.algorithms import problem_of
from support.machines import machine
from support.operands import noise
from support.oracle import assert_same_bits

import gemmsmith as gs
from gemmsmith._api.plans.binding import bind
from gemmsmith._core.call import Call
from gemmsmith._core.lowering import lower
from gemmsmith._cpu.jit import loader
from gemmsmith._cpu.machine.families import FAMILIES
from gemmsmith._cpu.machine.tuned import ZEN_5
from gemmsmith._cpu.planning import planner
from gemmsmith._cpu.planning.request import Request


def hollow(rng, rows, cols, dtype):
    layouts = (cols, 1), (1, rows), (2 * cols, 2)
    one = np.zeros(1, dtype)
    return as_strided(one, (rows, cols), [x * one.itemsize for x in layouts[rng.integers(3)]])


@pytest.mark.parametrize("family", FAMILIES, ids=lambda x: x.name)
def test_estimates_follow_neither_threads_nor_heat(family):
    rng = np.random.default_rng(0)
    for _ in range(150):
        m, n, k = (int(x) for x in np.exp(rng.random(3) * np.log(4000)))
        dtype = rng.choice(["f2", "f4", "f8", "c16"])
        arguments = bind(gs.matmul, hollow(rng, m, k, dtype), hollow(rng, k, n, dtype))
        call = Call.of(arguments)
        cold, hot = (
            [(x.name, x.problem.is_transposed, x.cycles, x.blocking.kc) for x in ranked]
            for threads, is_hot in ((1, False), (7, True))
            for request in [Request(machine(family.name), threads, call.size_class, is_hot)]
            for ranked in [planner.ranked(lower(call), request)]
        )
        assert cold and cold == hot


@pytest.mark.parametrize("family", FAMILIES, ids=lambda x: x.name)
@pytest.mark.parametrize("l2", [256 << 10, 512 << 10, 2 << 20])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_a_large_transposed_product_is_packed(family, l2, dtype):
    request = Request(machine(family.name, (32 << 10, l2, 32 << 20)))
    a, b = np.empty((1000, 1000), dtype).T, np.empty((1000, 1000), dtype)
    problem = problem_of(gs.matmul, a, b)
    assert planner.ranked(problem, request)[0].name == "blocked"


@pytest.mark.parametrize(
    ("m", "n", "best"), [(32, 3072, "blocked"), (12, 3072, "few_rows"), (32, 3000, "few_rows")]
)
def test_zen_5_packs_a_conflicting_factor_for_more_rows(m, n, best):
    zen_5 = machine("avx512", (48 << 10, 1 << 20, 32 << 20))._replace(tuned=ZEN_5)
    problem = problem_of(gs.matmul, np.empty((m, 768), "f4"), np.empty((768, n), "f4"))
    names = [x.name for x in planner.ranked(problem, Request(zen_5))]
    assert names[0] == best and "few_rows" in names


@pytest.mark.parametrize(("rows", "dtype", "order"), [(8, "f8", "F"), (1, "f4", "C")])
def test_a_small_product_has_the_same_bits_in_place(rows, dtype, order):
    x, w = noise((rows, 64), dtype), noise((64, 64), dtype).copy(order)
    apart = gs.matmul(x, w, out=np.empty_like(x))
    assert_same_bits(gs.matmul(x, w, out=x), apart)


def test_a_c_that_only_starts_where_out_does_is_not_taken_for_it():
    for step in 1, 2:  # the first call leaves its class a program that works in place
        memory = np.arange(400.0).reshape(40, 10)
        a, c, out = np.ones((20, 10)), memory[:20], memory[::step][:20]
        wanted = a @ np.eye(10) + c
        assert (gs.gemm(a, np.eye(10), c=c, out=out) == wanted).all()


def test_copies_of_a_transposed_factor_share_one_kernel_at_any_depth():
    request, loaded = Request(machine("generic")), set()
    for k in (3, 20, 30, 40, 60):
        a, b = np.empty((k, 700)).T, np.empty((k, 650))
        problem = problem_of(gs.matmul, a, b)
        next(x for x in planner.candidates(problem, request) if x.name == "blocked").image().link()
        loaded.add(loader.count())
    assert len(loaded) == 1


@pytest.mark.parametrize("family", FAMILIES, ids=lambda x: x.name)
def test_a_stack_of_small_transposes_is_walked_as_it_is_stored(family):
    request = Request(machine(family.name))
    stack, tensor = np.empty((3000, 549, 2), "i1").mT, np.empty((2,) * 16).T
    for x, is_grouped in (stack, False), (tensor, True):
        problem = problem_of(gs.add, x, x, out=np.empty(x.shape, x.dtype))
        assert planner.ranked(problem, request)[0].problem.has_groups == is_grouped


@pytest.mark.parametrize(("rows", "is_exchanged"), [(1, False), (50_000, True)])
def test_many_rows_stream_past_a_narrow_packed_factor(rows, is_exchanged):
    problem = problem_of(gs.matmul, np.empty((rows, 384), "f4"), gs.pack(np.ones((384, 4), "f4")))
    best = planner.ranked(problem, Request(machine("avx512")))[0]
    assert best.problem.is_transposed == is_exchanged


@pytest.mark.parametrize(("count", "is_shallow"), [(2, False), (200, True)])
def test_few_rows_take_a_stack_from_memory_in_blocks_that_are_prefetched(count, is_shallow):
    problem = problem_of(gs.matmul, np.empty((24, 192)), np.empty((count, 192, 192)))
    ranked = planner.ranked(problem, Request(machine("avx512"), is_hot=True))
    direct = next(x for x in ranked if x.name == "direct")
    assert (direct.kernel.prefetch.b.rows == direct.blocking.kc < 192) == is_shallow
    assert direct is ranked[0] or not is_shallow
