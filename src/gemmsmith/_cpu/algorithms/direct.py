"""Reads the factors where they lie: for medium sizes, tall products and stacks."""

from collections.abc import Iterator

from ..._problem import Problem
from .. import costs, hardware, tiles
from ..division import balanced
from ..families import Family
from ..hardware import LINE
from ..jit.values import ceil_div, round_up
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.formula import Formula
from ..kernels.prefetching import Prefetch
from ..kernels.product import Product
from ..program import Request
from ..strategy import Blocking, Strategy
from .common import STREAMS, SUM_DEPTH, is_triangular, prefetched_rows, sums_wide

_STACK_AHEAD = 4096
# For tiles that need L1. Against SUM_DEPTH, these gained 10 to 90% on a Zen 3 core.
_LEAST_DEPTH, _SHALLOW = 16, 64
_SHORT_ROW_BYTES = 512  # up to here, the hardware follows the rows as one stream
_HELD_ROW_BYTES = 256  # of a long row, about what a few neighbouring tiles read


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    yield strategy(problem, request)
    for depth in (64, 128, SUM_DEPTH, 32, _LEAST_DEPTH) if request.is_exploring else ():
        if problem.k > depth:
            yield strategy(problem, request, depth)._replace(variant=f"depth {depth}")


def strategy(problem: Problem, request: Request, most_depth: int | None = None) -> Strategy:
    family, formula, (a, b) = request.family, Formula.of(problem), problem.factors
    m, n, k, caches = problem.m, problem.n, problem.k, hardware.caches()
    fitted = tiles.product_tile(family, formula, problem, True, not request.is_small)
    tile = tiles.product_tile(family, formula, problem, request.is_hot, not request.is_small)
    size = formula.converted(formula.factors[1]).format.size
    reuses_b = m > fitted.rows
    is_one_tile = not reuses_b and n <= fitted.width
    is_dense = b.has_dense_rows or n == 1
    stages_b = not is_dense or (
        reuses_b and (problem.weights is not None or formula.converts(formula.factors[1]))
    )
    is_lower = is_triangular(problem)
    strides = [a.col] * (not a.has_dense_rows) + [b.row] * (not stages_b and not is_one_tile)
    most_depth = most_depth or _usual_depth(problem, request, strides)
    depth = balanced(k, most_depth * fitted.chains, 4)

    # Strips of b go by one after another, so the rows of a and out that they meet must stay cached.
    cols = caches.l2 // 4 // (depth * size)
    row_bytes = depth * a.dtype.itemsize + min(n, cols) * problem.out.dtype.itemsize
    rows = m if n <= fitted.width else max(24, caches.l2 // 4 // row_bytes)
    is_streamed = costs.memory_cycles(problem) > 0
    unroll = tiles.unroll_for(family, formula) if request.is_hot and k >= 32 else 1
    prefetch = Prefetch()
    # One tile reads in storage order, which the hardware follows. Several go back and forth.
    if is_streamed and request.is_hot and not is_one_tile:
        next_rows = prefetched_rows(problem, family, tile.rows) * (a.has_dense_rows and reuses_b)
        if k > depth:
            a_ahead, b_ahead = 0 if a.has_dense_rows else depth, 0 if stages_b else depth
            prefetch = Prefetch(a_ahead, b_ahead, next_rows=next_rows)
        elif problem.batch and not stages_b:
            prefetch = Prefetch(stack=_STACK_AHEAD)
        elif unroll > 1:
            prefetch = Prefetch(next_rows=next_rows)
    kernel = Product(
        *(family, formula, UNKNOWN_BOX, tile),
        unroll=unroll,
        stages_b=stages_b,
        is_lower=is_lower,
        is_wide=sums_wide(problem, formula, most_depth),
        prefetch=prefetch,
    )

    each = costs.tile_cycles(problem, fitted, depth, formula)
    if stages_b:
        each += ceil_div(m, rows) * costs.copy_cycles(b, k, n, fitted.lanes)
    elif reuses_b:
        each *= 1 + _crowding(family, b.row, depth, min(n, fitted.width) * size)
    # From memory, each strip would start on a new stream for every row.
    if not stages_b and n * size > _SHORT_ROW_BYTES and k > STREAMS:
        each += costs.memory_cycles(problem._replace(a=None)) / problem.count / 2
    if not a.has_dense_rows and m * a.dtype.itemsize > _SHORT_ROW_BYTES and k > STREAMS:
        each += costs.memory_cycles(problem._replace(n=0)) / problem.count
    if n > fitted.width and reuses_b and not problem.batch:
        # So would its stores, which took twice as long as row by row.
        each += costs.memory_cycles(problem._replace(a=None, b=None, k=0)) / 2
    if not a.has_dense_rows:
        each *= 1 + _crowding(family, a.col, depth, LINE)
    if formula.converts(formula.factors[0]):
        each += m * k * ceil_div(n, fitted.width)

    def story() -> list[str]:
        return [
            f"Tiles of {tile.rows} x {tile.width} results stay in registers "
            f"for {min(depth, k)} terms at a time.",
            "One factor is copied a strip at a time; the other is read where it lies."
            if stages_b
            else "Both factors are read where they lie.",
        ]

    blocking = Blocking(
        round_up(rows, tile.rows), round_up(cols, tile.width), depth, tile.rows, tile.width
    )
    scratch = min(depth, k) * tile.width * size if stages_b else 0
    return Strategy(
        "direct",
        problem,
        kernel,
        blocking,
        costs.total_cycles(problem, each, is_lower),
        story,
        scratch_bytes=scratch,
    )


def _usual_depth(problem: Problem, request: Request, strides: list[int]) -> int:
    """`strides` are those of the factors that tiles read across their rows."""
    if request.is_small or not strides or not request.family.needs_l1 or problem.k <= _SHALLOW:
        return SUM_DEPTH
    if problem.m == 1 and problem.factors[1].has_dense_rows:
        return STREAMS
    held = sum(costs.held_bytes(stride, _HELD_ROW_BYTES) for stride in strides)
    # The other half of L1 takes the rows that are being prefetched.
    return max(_LEAST_DEPTH, min(_SHALLOW, hardware.caches().l1 // 2 // max(held, 1)))


def _crowding(family: Family, stride: int, lines: int, used_bytes: int) -> float:
    """The slowdown from going down a strip again and again, if it cannot stay in L1."""
    stride, caches = abs(stride), hardware.caches()
    footprint = lines * costs.held_bytes(stride, used_bytes + LINE)
    if footprint < caches.l1:
        return 0
    if stride <= 1024:
        return 0.15 if family.needs_l1 else 0.05
    return 0.25 if footprint <= caches.l2 // 2 and stride < 4096 else 0.8
