"""Each result is a dot product: for factors that are both contiguous along k."""

from collections.abc import Iterator

from ...._core.problem import Problem
from ...jit.values import ceil_div
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.dots import Dots, DotTile, Lookahead
from ...kernels.formula import Formula
from ...machine.model import Machine
from ...schedule.division import balanced
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs, tiles
from ..request import Request
from .common import SUM_DEPTH, sums_wide

_MAX_NC = 1 << 16


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    (a, b), tuned = problem.factors, request.machine.tuned.dots
    # A few strided rows of a are copied. Gathering b pays only when it is a column or two.
    suits_a = a.has_dense_rows or problem.m <= tuned.max_copied_rows
    suits_b = b.has_dense_columns or problem.n <= tuned.max_gathered_cols
    if suits_a and suits_b and problem.k >= tuned.min_depth:
        yield strategy(problem, request)


def lookahead_for(machine: Machine, problem: Problem, tile: DotTile) -> Lookahead:
    """Several columns within a few pages look like no stream that the hardware can follow."""
    b, tuned = problem.factors[1], machine.tuned.dots
    line_bytes = problem.k * b.dtype.itemsize
    is_dense = b.has_dense_columns and line_bytes <= b.col <= 2 * line_bytes
    size = problem.n * b.col
    size *= problem.batch[-1] if b.batch[-1:] == (size,) else 1
    # From L3, a row or two were 10% quicker without.
    cached = costs.cached_bytes(machine) if problem.m <= 2 else machine.caches.l2
    longest = tuned.max_reused_line_bytes if problem.m > tile.rows else tuned.max_line_bytes
    if not is_dense or size <= cached or b.col > longest or problem.has_groups:
        return Lookahead()
    steps = ceil_div(problem.m, tile.rows) * ceil_div(problem.k, tile.lanes)
    ahead = max(tuned.lookahead_bytes, tile.cols * b.col)
    return Lookahead(ahead, ceil_div(tile.cols * b.col, steps))


def streaming_tile(machine: Machine, problem: Problem, tile: DotTile) -> DotTile:
    """One row reuses nothing of b, so it reads few columns at once, nearly in storage order."""
    tuned, line_bytes = machine.tuned.dots, problem.k * problem.factors[1].dtype.itemsize
    is_short = line_bytes <= machine.tuned.memory.short_row_bytes
    if problem.m > 1 or not (is_short or lookahead_for(machine, problem, tile).share):
        return tile
    is_far = costs.is_beyond_caches(machine, problem)
    return tile._replace(
        cols=min(tile.cols, tuned.short_lines_from_memory if is_far else tuned.short_lines)
    )


def strategy(problem: Problem, request: Request) -> Strategy:
    machine, formula, a = request.machine, Formula.of(problem), problem.factors[0]
    family, tuned, m, n, k = machine.family, machine.tuned.dots, problem.m, problem.n, problem.k
    fitted = tiles.dot_tile(machine, formula, m, n, is_hot=True)
    sums = m * n * formula.factors[0].format.parts
    # Adding up the lanes costs as much as a few steps, so chains pay sooner than in other tiles.
    chains = 1 if request.is_small else tiles.chains_for(machine, sums, k // fitted.lanes * 8)
    fitted = fitted._replace(chains=chains)
    tile = tiles.dot_tile(machine, formula, m, n, request.is_hot)._replace(chains=chains)
    is_streamed = request.is_hot and costs.is_beyond_l2(machine, problem)
    if is_streamed:
        tile = streaming_tile(machine, problem, tile)
    step = tile.lanes * chains

    a_elements = int(tuned.l2_share * machine.caches.l2) // a.dtype.itemsize
    is_wide = sums_wide(problem, formula)
    # Longer runs of each row gain 10 to 25%, but float32's error grows with them.
    max_steps = SUM_DEPTH * (1 if is_wide else 2 if formula.sums.bits == 32 else 4)
    max_kc = min(max_steps * step, max(a_elements // m, tuned.min_steps * step))
    kc = k if request.is_small else balanced(k, max_kc, step)
    mc = max(1, a_elements // kc // tile.rows) * tile.rows
    is_lower = problem.is_symmetric and n >= tuned.triangle_side and k >= tuned.triangle_depth
    reads_b_once = is_streamed and k <= kc and m <= mc
    lookahead = lookahead_for(machine, problem, tile) if reads_b_once else Lookahead()
    looks_along = is_streamed and min(m, n) > 2 and not (problem.has_groups or lookahead.share)
    ahead = tuned.ahead_bytes * looks_along
    kernel = Dots(family, formula, UNKNOWN_BOX, tile, is_lower, is_wide, ahead, lookahead)
    packs_a = not a.has_dense_rows and n > fitted.cols

    arithmetic = costs.dot_cycles(machine, problem, fitted, kc, formula, packs_a)
    arithmetic *= tuned.many_rows_slowdown if m > fitted.rows else 1
    core = machine.tuned.core
    packing = packs_a * (m * k * core.element_copy + core.block_overhead)
    cost = costs.of_stack(machine, problem, Cost(arithmetic, packing), is_lower)
    cost = cost._replace(stalls=cost.memory * tuned.tall_slowdown * (m > n))

    def story() -> list[str]:
        return [
            f"{tile.rows} x {tile.cols} dot products grow at once, each by {step} terms a step.",
            "The smaller factor is copied first." if packs_a else "Both are read where they lie.",
        ]

    blocking = Blocking(mc, min(n, _MAX_NC), kc, tile.rows, tile.cols, packs_a=packs_a)
    return Strategy("dots", problem, kernel, blocking, cost, story)
