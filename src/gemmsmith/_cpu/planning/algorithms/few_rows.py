"""A few rows by a large row-major matrix, which goes by once, in the order it is stored."""

from collections.abc import Iterator

from ...._core.problem import Problem
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.formula import Formula
from ...kernels.microkernel import Microkernel
from ...kernels.prefetching import Ahead, Prefetch
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs, tiles
from ..request import Request
from .common import sums_wide

_OTHER_KC = 4, 8, 16, 32  # for tuning to try


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    machine, m, b = request.machine, problem.m, problem.factors[1]
    tuned, streams = machine.tuned.few_rows, machine.tuned.memory.streams
    min_row_bytes = tuned.min_row_bytes[m > tuned.very_few_rows]
    row_bytes = problem.n * b.dtype.itemsize
    if request.is_upper_bound and b.row != row_bytes:  # so its members' rows are shorter
        row_bytes //= 2
    has_long_rows = b.has_dense_rows and row_bytes >= min_row_bytes
    if m > tuned.max_rows or not has_long_rows or problem.k <= streams or problem.is_symmetric:
        return
    if b.has_groups:
        return
    is_shallow = machine.shares_sets(b.row) or (
        m == 1 and (tuned.is_single_row_shallow or costs.is_beyond_caches(machine, problem))
    )
    yield _strategy(problem, request, streams // 2 if is_shallow else streams)
    for kc in _OTHER_KC if request.is_exploring else ():
        yield _strategy(problem, request, kc)._replace(variant=f"depth {kc}")


def _strategy(problem: Problem, request: Request, kc: int) -> Strategy:
    machine, formula, m = request.machine, Formula.of(problem), problem.m
    family, tuned = machine.family, machine.tuned.few_rows
    fitted = tiles.fitted_tile(machine, formula, problem)
    max_vectors = tuned.single_row_vectors if m == 1 else tuned.max_vectors
    fitted = fitted._replace(vectors=min(fitted.vectors, max_vectors))
    is_cached = not costs.is_beyond_caches(machine, problem)
    # From L3, asking for the next rows lost 15%.
    prefetches = request.is_hot and tuned.prefetches and not is_cached
    tile = fitted if request.is_hot else tiles.family_tile(family, formula)
    kernel = Microkernel(
        *(family, formula, UNKNOWN_BOX, tile),
        unroll=tiles.unroll_for(family, formula) if request.is_hot else 1,
        is_wide=sums_wide(problem, formula, machine.tuned.memory.streams),
        prefetch=Prefetch(b=Ahead(rows=kc * prefetches)),
    )
    nc = max(tuned.run_bytes // formula.sums.size, tile.nr)
    blocking = Blocking(m, nc, kc, m, tile.nr * tuned.col_unit_tiles)
    # The partial sums stay in L1, so a pass over them costs about a quarter of the usual.
    cycles = costs.tile_cycles(machine, problem, fitted, 4 * kc, formula)
    if is_cached and m > tuned.max_conflicting_rows and machine.shares_sets(problem.factors[1].row):
        cycles *= tuned.conflicting_slowdown

    def story() -> list[str]:
        return [f"The large factor is read once, {kc} rows at a time, and never copied."]

    cost = costs.of_stack(machine, problem, Cost(cycles))
    return Strategy("few_rows", problem, kernel, blocking, cost, story)
