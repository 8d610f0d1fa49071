"""Reads the factors where they lie: for medium sizes, tall products and stacks."""

from collections.abc import Iterator
from typing import NamedTuple

from ...._core.problem import Problem
from ...jit.values import ceil_div, round_up
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.formula import Formula
from ...kernels.microkernel import Microkernel, Tile
from ...kernels.prefetching import Ahead, Prefetch
from ...machine.hardware import LINE
from ...machine.model import Machine
from ...schedule.division import balanced
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs, tiles
from ..request import Request
from .common import SUM_DEPTH, is_triangular, kc_unit, prefetched_rows, sums_wide, tile_story

_OTHER_KC = 64, 128, SUM_DEPTH, 32, 16  # for tuning to try


class _Reading(NamedTuple):
    """How the fitted tile, which alone decides the order of the sums, goes through the factors."""

    tile: Tile
    reuses_b: bool  # several tiles, one below another, read the same strip of b
    stages_b: bool  # each strip is copied to scratch first
    is_one_tile: bool


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    yield strategy(problem, request)
    for kc in _OTHER_KC if request.is_exploring else ():
        if problem.k > kc:
            yield strategy(problem, request, kc)._replace(variant=f"depth {kc}")


def strategy(
    problem: Problem, request: Request, max_kc: int | None = None, chains: int | None = None
) -> Strategy:
    machine, formula, a = request.machine, Formula.of(problem), problem.factors[0]
    m, n, k, tuned = problem.m, problem.n, problem.k, machine.tuned.direct
    reading = _reading(problem, request, formula)
    tile = tiles.product_tile(machine, formula, problem, request.is_hot, not request.is_small)
    tile = tile._replace(chains=chains or tile.chains)
    max_kc = max_kc or _usual_kc(problem, request, reading)
    kc = balanced(k, max_kc * tile.chains, kc_unit(problem))
    if request.is_hot and _is_shallow_stack(problem, kc):
        tile = tiles.for_small_matrices(machine, tile, m, costs.is_beyond_caches(machine, problem))

    # Strips of b go by one after another, so the rows of a and out that they meet must stay cached.
    block_bytes, b_size = int(tuned.l2_share * machine.caches.l2), formula.packed_b.size
    nc = max(1, block_bytes // (kc * b_size))
    row_bytes = kc * a.dtype.itemsize + min(n, nc) * problem.out.dtype.itemsize
    mc = m if n <= reading.tile.nr else max(tuned.min_mc, block_bytes // row_bytes)
    is_unrolled = request.is_hot and k >= tuned.unrolled_depth and not a.col_group
    unroll = tiles.unroll_for(machine.family, formula) if is_unrolled else 1
    kernel = Microkernel(
        *(machine.family, formula, UNKNOWN_BOX, tile),
        unroll=unroll,
        stages_b=reading.stages_b,
        is_lower=is_triangular(machine, problem),
        is_wide=sums_wide(problem, formula, max_kc),
        prefetch=_prefetch(machine, problem, reading, kc, unroll) if request.is_hot else Prefetch(),
    )

    def story() -> list[str]:
        return [
            tile_story(tile.mr, tile.nr, min(kc, k)),
            "One factor is copied a strip at a time; the other is read where it lies."
            if reading.stages_b
            else "Both factors are read where they lie.",
        ]

    blocking = Blocking(round_up(mc, tile.mr), round_up(nc, tile.nr), kc, tile.mr, tile.nr)
    each = _cost_of_one(machine, problem, formula, reading, kc, mc)
    cost = costs.of_stack(machine, problem, each, kernel.is_lower)
    scratch = min(kc, k) * tile.nr * b_size if reading.stages_b else 0
    return Strategy("direct", problem, kernel, blocking, cost, story, scratch_bytes=scratch)


def _reading(problem: Problem, request: Request, formula: Formula) -> _Reading:
    tile = tiles.product_tile(request.machine, formula, problem, True, not request.is_small)
    reuses_b = problem.m > tile.mr
    b = problem.factors[1]
    is_dense = b.has_dense_rows or problem.n == 1
    changes_b = (
        formula.operands.weights is not None
        or formula.converts(formula.factors[1])
        or bool(b.col_group)
    )
    stages_b = not is_dense or (reuses_b and changes_b)
    return _Reading(tile, reuses_b, stages_b, not reuses_b and problem.n <= tile.nr)


def _usual_kc(problem: Problem, request: Request, reading: _Reading) -> int:
    machine, (a, b), tuned = request.machine, problem.factors, request.machine.tuned.direct
    # The strides of the factors whose stored rows are crossed, one for each term of the sum.
    crosses_b = not reading.stages_b and not reading.is_one_tile
    crossed = [a.col] * (not a.has_dense_rows) + [b.row] * crosses_b
    if request.is_small or not crossed or problem.k <= tuned.shallow_kc:
        return SUM_DEPTH
    if not tuned.stays_in_l1:
        return tuned.shallow_kc if _streams_stack(machine, problem, reading) else SUM_DEPTH
    if problem.m == 1 and crosses_b:
        return machine.tuned.memory.streams
    held = sum(costs.held_bytes(machine, stride, tuned.held_row_bytes) for stride in crossed)
    # The other half of L1 takes the rows that are being prefetched.
    return max(tuned.min_kc, min(tuned.shallow_kc, machine.caches.l1 // 2 // max(held, 1)))


def _streams_stack(machine: Machine, problem: Problem, reading: _Reading) -> bool:
    """Whether a few rows wait for each b to come from memory, and it would be a single block.

    It is then too large to be prefetched whole. In shallow blocks, each fetches the next.
    """
    (a, b), tuned = problem.factors, machine.tuned
    is_crossed = reading.reuses_b and not (reading.stages_b or problem.has_groups)
    is_large = problem.n * b.dtype.itemsize > tuned.memory.short_row_bytes
    is_large &= tuned.direct.shallow_kc < problem.k <= SUM_DEPTH
    is_far = any(b.batch) and costs.traffic(problem).b > costs.cached_bytes(machine)
    has_few_rows = a.has_dense_rows and problem.m <= tuned.few_rows.max_rows
    return is_crossed and is_large and is_far and has_few_rows


def _is_shallow_stack(problem: Problem, kc: int) -> bool:
    return bool(problem.batch) and problem.k <= kc


def _prefetch(
    machine: Machine, problem: Problem, reading: _Reading, kc: int, unroll: int
) -> Prefetch:
    # One tile reads in storage order, which the hardware follows. Several go back and forth.
    if reading.is_one_tile or not costs.is_beyond_l2(machine, problem):
        return Prefetch()
    (a, b), has_blocks, tuned = problem.factors, problem.k > kc, machine.tuned.direct
    if a.has_groups or b.has_groups:
        return Prefetch()
    if _is_shallow_stack(problem, kc):
        gains = tuned.prefetches_cached_stacks or costs.is_beyond_caches(machine, problem)
        return Prefetch(stack=tuned.stack_ahead * gains)

    def ahead(is_crossed: bool, row_bytes: int, is_reused: bool) -> Ahead:
        is_shallow = machine.tuned.memory.streams <= kc <= tuned.shallow_kc
        is_long = tuned.long_row_ahead and row_bytes >= tuned.long_row_bytes
        if is_crossed and is_reused and is_shallow and is_long:
            return Ahead(bytes=tuned.long_row_ahead)
        return Ahead(rows=kc * (is_crossed and has_blocks))

    follows_a = a.has_dense_rows and reading.reuses_b and (has_blocks or unroll > 1)
    # The hardware follows no masked store, and a row that is part of one vector has no other.
    is_masked = problem.n < reading.tile.lanes and machine.family.masks_any_lanes
    is_far = costs.is_beyond_caches(machine, problem) and not problem.has_groups
    return Prefetch(
        ahead(not a.has_dense_rows, problem.m * a.dtype.itemsize, True),
        ahead(not reading.stages_b, problem.n * b.dtype.itemsize, reading.reuses_b),
        next_rows=prefetched_rows(machine, problem, reading.tile.mr) * follows_a,
        later_results=tuned.stack_ahead // (abs(problem.out.row) or 1) * (is_masked and is_far),
    )


def _cost_of_one(
    machine: Machine, problem: Problem, formula: Formula, reading: _Reading, kc: int, mc: int
) -> Cost:
    (a, b), tile, b_size = problem.factors, reading.tile, formula.packed_b.size
    m, n, k = problem.m, problem.n, problem.k
    arithmetic, packing = costs.tile_cycles(machine, problem, tile, kc, formula), 0.0
    if reading.stages_b:
        packing = ceil_div(m, mc) * costs.copy_cycles(machine, b, k, n, tile.lanes)
    elif reading.reuses_b:
        arithmetic *= 1 + _conflict_misses(machine, b.row, kc, min(n, tile.nr) * b_size)

    slowdown = 1.0
    if k > kc and m * n * b_size > machine.tuned.direct.l2_share * machine.caches.l2:
        slowdown *= machine.tuned.direct.shallow_pass_slowdown
    if a.col_group or (b.row_group and not reading.stages_b):
        slowdown *= machine.tuned.core.table_slowdown
    if not a.has_dense_rows:
        slowdown *= 1 + _conflict_misses(machine, a.col, kc, LINE)
    converting = m * k * ceil_div(n, tile.nr) * formula.converts(formula.factors[0])
    stalls = _stalls(machine, problem, reading, b_size) / problem.count
    return Cost(slowdown * arithmetic + converting, slowdown * packing, stalls=slowdown * stalls)


def _stalls(machine: Machine, problem: Problem, reading: _Reading, b_size: int) -> float:
    """From memory, a strip that crosses long rows starts a new stream in each of them."""
    a, memory, traffic = problem.factors[0], machine.tuned.memory, costs.traffic(problem)
    crosses_many, stalls = problem.k > memory.streams, 0.0
    is_b_long = problem.n * b_size > memory.short_row_bytes and not reading.stages_b
    if crosses_many and is_b_long and not _streams_stack(machine, problem, reading):
        stalls += costs.streaming_cycles(machine, sum(traffic) - traffic.a) / 2
    if reading.stages_b and problem.factors[1].has_groups:
        stalls += costs.streaming_cycles(machine, traffic.b) / 2
    is_a_long = problem.m * a.dtype.itemsize > memory.short_row_bytes
    if crosses_many and not a.has_dense_rows and is_a_long:
        stalls += costs.streaming_cycles(machine, traffic.a + traffic.weights)
    if problem.n > reading.tile.nr and reading.reuses_b and not problem.batch:
        # So do its stores, which took twice as long as row by row.
        stalls += costs.streaming_cycles(machine, traffic.c + traffic.out) / 2
    return stalls


def _conflict_misses(machine: Machine, stride: int, lines: int, used_bytes: int) -> float:
    """The slowdown from going down a strip again and again, if it cannot stay in L1."""
    stride, caches, tuned = abs(stride), machine.caches, machine.tuned.direct
    footprint = lines * costs.held_bytes(machine, stride, used_bytes + LINE)
    if footprint <= caches.l1 * tuned.l1_share:
        return 0
    if stride <= tuned.close_row_bytes:
        return tuned.close_rows_slowdown
    stays_in_l2 = footprint <= caches.l2 // 2 and stride < machine.tuned.memory.way_bytes
    return tuned.in_l2_slowdown if stays_in_l2 else tuned.beyond_l2_slowdown
