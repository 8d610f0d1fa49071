"""Reads the factors where they lie: for medium sizes, tall products and stacks."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._problem import Problem
from .. import costs, hardware, tiles
from ..division import balanced
from ..families import Family
from ..hardware import LINE
from ..jit.values import ceil_div, round_up
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.formula import Formula
from ..kernels.prefetching import Ahead, Prefetch
from ..kernels.product import Product, Tile
from ..program import Request
from ..strategy import Blocking, Strategy
from .common import SHORT_ROW_BYTES, STREAMS, SUM_DEPTH, is_triangular, prefetched_rows, sums_wide

# For tiles that need L1. Against SUM_DEPTH, these gained 10 to 90% on a Zen 3 core.
_LEAST_DEPTH, _SHALLOW = 16, 64
_LONG_ROW_BYTES = 2048  # from here, prefetching along a row beat the next rows by up to 40%
_HELD_ROW_BYTES = 256  # of a long row, about what a few neighbouring tiles read
_ROW_AHEAD, _STACK_AHEAD = 192, 4096


class _Reading(NamedTuple):
    """How the fitted tile, which alone decides the order of the sums, goes through the factors."""

    tile: Tile
    reuses_b: bool
    stages_b: bool
    is_one_tile: bool


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    yield strategy(problem, request)
    for depth in (64, 128, SUM_DEPTH, 32, _LEAST_DEPTH) if request.is_exploring else ():
        if problem.k > depth:
            yield strategy(problem, request, depth)._replace(variant=f"depth {depth}")


def strategy(problem: Problem, request: Request, most_depth: int | None = None) -> Strategy:
    family, formula, a = request.family, Formula.of(problem), problem.factors[0]
    m, n, k, caches = problem.m, problem.n, problem.k, hardware.caches()
    reading = _reading(problem, request, formula)
    tile = tiles.product_tile(family, formula, problem, request.is_hot, not request.is_small)
    most_depth = most_depth or _usual_depth(problem, request, reading)
    depth = balanced(k, most_depth * tile.chains, 4)
    if request.is_hot and _is_plain_stack(problem, reading, depth):
        tile = tiles.shortened(family, tile, m, costs.is_beyond_caches(problem))
    size = formula.converted(formula.factors[1]).format.size

    # Strips of b go by one after another, so the rows of a and out that they meet must stay cached.
    cols = caches.l2 // 4 // (depth * size)
    row_bytes = depth * a.dtype.itemsize + min(n, cols) * problem.out.dtype.itemsize
    rows = m if n <= reading.tile.width else max(24, caches.l2 // 4 // row_bytes)
    unroll = tiles.unroll_for(family, formula) if request.is_hot and k >= 32 else 1
    kernel = Product(
        *(family, formula, UNKNOWN_BOX, tile),
        unroll=unroll,
        stages_b=reading.stages_b,
        is_lower=is_triangular(problem),
        is_wide=sums_wide(problem, formula, most_depth),
        prefetch=_prefetch(problem, family, reading, depth, unroll)
        if request.is_hot
        else Prefetch(),
    )
    each = _cycles(problem, kernel, reading, depth, rows)

    def story() -> list[str]:
        return [
            f"Tiles of {tile.rows} x {tile.width} results stay in registers "
            f"for {min(depth, k)} terms at a time.",
            "One factor is copied a strip at a time; the other is read where it lies."
            if reading.stages_b
            else "Both factors are read where they lie.",
        ]

    blocking = Blocking(
        round_up(rows, tile.rows), round_up(cols, tile.width), depth, tile.rows, tile.width
    )
    cycles = costs.total_cycles(problem, each, kernel.is_lower)
    scratch = min(depth, k) * tile.width * size if reading.stages_b else 0
    return Strategy("direct", problem, kernel, blocking, cycles, story, scratch_bytes=scratch)


def _reading(problem: Problem, request: Request, formula: Formula) -> _Reading:
    tile = tiles.product_tile(request.family, formula, problem, True, not request.is_small)
    reuses_b = problem.m > tile.rows
    is_dense = problem.factors[1].has_dense_rows or problem.n == 1
    changes_b = problem.weights is not None or formula.converts(formula.factors[1])
    stages_b = not is_dense or (reuses_b and changes_b)
    return _Reading(tile, reuses_b, stages_b, not reuses_b and problem.n <= tile.width)


def _usual_depth(problem: Problem, request: Request, reading: _Reading) -> int:
    a, b = problem.factors
    crosses_b = not reading.stages_b and not reading.is_one_tile
    crossed = [a.col] * (not a.has_dense_rows) + [b.row] * crosses_b
    if request.is_small or not crossed or not request.family.needs_l1 or problem.k <= _SHALLOW:
        return SUM_DEPTH
    if problem.m == 1 and crosses_b:
        return STREAMS
    held = sum(costs.held_bytes(stride, _HELD_ROW_BYTES) for stride in crossed)
    # The other half of L1 takes the rows that are being prefetched.
    return max(_LEAST_DEPTH, min(_SHALLOW, hardware.caches().l1 // 2 // max(held, 1)))


def _is_plain_stack(problem: Problem, reading: _Reading, depth: int) -> bool:
    return bool(problem.batch) and not reading.stages_b and problem.k <= depth


def _prefetch(
    problem: Problem, family: Family, reading: _Reading, depth: int, unroll: int
) -> Prefetch:
    # One tile reads in storage order, which the hardware follows. Several go back and forth.
    if reading.is_one_tile or not costs.memory_cycles(problem):
        return Prefetch()
    (a, b), has_blocks = problem.factors, problem.k > depth
    if _is_plain_stack(problem, reading, depth):
        # Wide tiles lost 10% by prefetching a stack that was in L3.
        return Prefetch(stack=_STACK_AHEAD * (family.needs_l1 or costs.is_beyond_caches(problem)))

    def ahead(is_crossed: bool, row_bytes: int, is_reused: bool) -> Ahead:
        is_long = row_bytes >= _LONG_ROW_BYTES and STREAMS <= depth <= _SHALLOW
        if is_crossed and is_long and is_reused and family.needs_l1:
            return Ahead(bytes=_ROW_AHEAD)
        return Ahead(rows=depth * (is_crossed and has_blocks))

    follows_a = a.has_dense_rows and reading.reuses_b and (has_blocks or unroll > 1)
    return Prefetch(
        ahead(not a.has_dense_rows, problem.m * a.dtype.itemsize, True),
        ahead(not reading.stages_b, problem.n * b.dtype.itemsize, reading.reuses_b),
        next_rows=prefetched_rows(problem, family, reading.tile.rows) * follows_a,
    )


def _cycles(problem: Problem, kernel: Product, reading: _Reading, depth: int, rows: int) -> float:
    """Of one product."""
    (a, b), formula, tile = problem.factors, kernel.formula, reading.tile
    m, n, k = problem.m, problem.n, problem.k
    size = formula.converted(formula.factors[1]).format.size
    each = costs.tile_cycles(problem, tile, depth, formula)
    if reading.stages_b:
        each += ceil_div(m, rows) * costs.copy_cycles(b, k, n, tile.lanes)
    elif reading.reuses_b:
        each *= 1 + _crowding(kernel.family, b.row, depth, min(n, tile.width) * size)
    # From memory, each strip would start on a new stream for every row.
    if not reading.stages_b and n * size > SHORT_ROW_BYTES and k > STREAMS:
        each += costs.memory_cycles(problem._replace(a=None)) / problem.count / 2
    if not a.has_dense_rows and m * a.dtype.itemsize > SHORT_ROW_BYTES and k > STREAMS:
        each += costs.memory_cycles(problem._replace(n=0)) / problem.count
    if n > tile.width and reading.reuses_b and not problem.batch:
        # So would its stores, which took twice as long as row by row.
        each += costs.memory_cycles(problem._replace(a=None, b=None, k=0)) / 2
    if kernel.family.needs_l1 and k > depth and m * n * size > hardware.caches().l2 // 4:
        each *= 1.1  # every shallow pass goes down the result's columns, in L2
    if not a.has_dense_rows:
        each *= 1 + _crowding(kernel.family, a.col, depth, LINE)
    if formula.converts(formula.factors[0]):
        each += m * k * ceil_div(n, tile.width)
    return each


def _crowding(family: Family, stride: int, lines: int, used_bytes: int) -> float:
    """The slowdown from going down a strip again and again, if it cannot stay in L1."""
    stride, caches = abs(stride), hardware.caches()
    footprint = lines * costs.held_bytes(stride, used_bytes + LINE)
    if footprint <= caches.l1 * (0.75 if family.needs_l1 else 1):
        return 0
    if stride <= 1024:
        return 0.1 if family.needs_l1 else 0.05
    return 0.25 if footprint <= caches.l2 // 2 and stride < 4096 else 0.8
