"""Stacks whose batch axis is stored last: vectors run across the products."""

from collections.abc import Iterator

from ...._core.problem import Problem
from ...jit.values import ceil_div
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.formula import Formula
from ...kernels.lanes import Lanes
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs, tiles
from ..request import Request
from .common import SUM_DEPTH


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    machine, m, n, k = request.machine, problem.m, problem.n, problem.k
    if not problem.batch or k > SUM_DEPTH:
        return
    (a, b), formula = problem.factors, Formula.of(problem)
    if not any(x.batch[-1] == x.dtype.itemsize for x in (a, b)):
        return
    lanes = tiles.full_lanes(machine.family, formula)
    a_load, b_load, store = (
        costs.vector_load_cycles(machine, x, x.batch[-1], lanes) for x in (a, b, problem.out)
    )
    vectors = ceil_div(problem.batch[-1], lanes) / problem.batch[-1]
    # No operand is kept in a register, and each access also works out its address.
    each = vectors * m * n * 2 * (k * (a_load + b_load) + store + 1)
    ahead = machine.tuned.across_stack_ahead * costs.is_beyond_l2(machine, problem)
    kernel = Lanes(machine.family, formula, UNKNOWN_BOX, lanes, ahead)

    def story() -> list[str]:
        return [f"The batch axis is stored last, so each vector holds {lanes} products."]

    cost = costs.of_stack(machine, problem, Cost(each))
    yield Strategy("across_stack", problem, kernel, Blocking(m, n, k, item_unit=lanes), cost, story)
