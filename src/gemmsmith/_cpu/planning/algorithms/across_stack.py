"""Stacks whose batch axis is stored last: vectors run across the products."""

from collections.abc import Iterator

from ...._core.problem import Problem
from ...jit.values import ceil_div
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.formula import Formula
from ...kernels.lanes import Lanes
from ...machine.hardware import LINE
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs, tiles
from ..request import Request
from .common import SUM_DEPTH, sums_wide


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    machine, m, n, k = request.machine, problem.m, problem.n, problem.k
    if not problem.batch:
        return
    (a, b), formula = problem.factors, Formula.of(problem)
    is_dense = [x.batch[-1] == x.dtype.itemsize for x in (a, b)]
    # A long sum goes down more rows than stay cached, so it must be the only one that needs them.
    is_long = k > SUM_DEPTH
    if not any(is_dense) or (
        is_long and (m * n > 1 or problem.has_groups or sums_wide(problem, formula))
    ):
        return
    lanes = tiles.full_lanes(machine.family, formula)
    a_load, b_load, store = (
        costs.vector_load_cycles(machine, x, x.batch[-1], lanes) for x in (a, b, problem.out)
    )
    if m * n == 1 and (a.has_dense_rows or b.has_dense_columns):
        transposing = costs.copy_cycles(machine, a.T if a.has_dense_rows else b, 1, lanes, lanes)
        a_load, b_load = min(a_load, b_load), transposing / 2
    vectors = ceil_div(problem.batch[-1], lanes) / problem.batch[-1]
    # No operand is kept in a register, and each access also works out its address.
    each = vectors * m * n * 2 * (k * (a_load + b_load) + store + 1)
    # What is prefetched for each of the k rows must stay in L2 until its turn.
    room = machine.caches.l2 // machine.tuned.across_stack_l2_part
    ahead = max(LINE, min(machine.tuned.across_stack_ahead, room // k // LINE * LINE))
    ahead *= costs.is_beyond_l2(machine, problem)
    kernel = Lanes(machine.family, formula, UNKNOWN_BOX, lanes, ahead, SUM_DEPTH * is_long)

    def story() -> list[str]:
        return [f"The batch axis is stored last, so each vector holds {lanes} products."]

    cost = costs.of_stack(machine, problem, Cost(each))
    yield Strategy("across_stack", problem, kernel, Blocking(m, n, k, item_unit=lanes), cost, story)
