"""Stacks whose batch axis is stored last: vectors run across the products."""

from collections.abc import Iterator

from ..._problem import Problem
from .. import costs, tiles
from ..jit.values import ceil_div
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.formula import Formula
from ..kernels.lanes import Lanes
from ..program import Request
from ..strategy import Blocking, Strategy
from .common import SUM_DEPTH

_AHEAD = 1024  # bytes; there are more streams than the hardware can follow


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    m, n, k = problem.m, problem.n, problem.k
    if not problem.batch or k > SUM_DEPTH:
        return
    (a, b), formula = problem.factors, Formula.of(problem)
    if not any(x.batch[-1] == x.dtype.itemsize for x in (a, b)):
        return
    lanes = tiles.full_lanes(request.family, formula)
    a_load, b_load, store = (
        costs.vector_load_cycles(x._replace(col=x.batch[-1]), lanes) for x in (a, b, problem.out)
    )
    vectors = ceil_div(problem.batch[-1], lanes) / problem.batch[-1]
    each = vectors * m * n * (k * 2 * (a_load + b_load) + 2 * store + 2)
    kernel = Lanes(
        request.family, formula, UNKNOWN_BOX, lanes, _AHEAD if costs.memory_cycles(problem) else 0
    )

    def story() -> list[str]:
        return [f"The batch axis is stored last, so each vector holds {lanes} products."]

    blocking = Blocking(m, n, k, item_unit=lanes)
    yield Strategy(
        "across_stack", problem, kernel, blocking, costs.total_cycles(problem, each), story
    )
