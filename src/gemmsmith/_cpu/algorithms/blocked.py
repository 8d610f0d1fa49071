"""The classic way: copy a block of b into cached panels, and sweep rows of a past them."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._problem import Problem
from .. import costs, groupings, hardware, tiles
from ..division import balanced
from ..jit.values import ceil_div
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.formula import Formula
from ..kernels.prefetching import Prefetch
from ..kernels.product import Product, Tile
from ..panels import stored_width
from ..program import Request
from ..strategy import Blocking, Strategy
from .common import SUM_DEPTH, is_triangular, prefetched_rows, sums_wide

_BLOCK_CYCLES = 150  # for the calls around one block
_SHALLOW_DEPTH = 64  # up to here, writing whole rows of the result matters more than repacking b
_WIDEST_TILES = 128
_PACKED_TILES = 16  # of a, at a time


class Settings(NamedTuple):
    tile: Tile | None = None
    depth_scale: float = 1
    l2_share: float = 0.5
    repacks: bool = True  # False reads gs.pack's panels as they are


_USUAL = Settings()


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    formula = Formula.of(problem)
    if problem.factors[1].is_packed:
        yield strategy(problem, request, formula, Settings(repacks=False))
    yield strategy(problem, request, formula)
    if narrow := groupings.grouped(request.family, formula):
        family, formula = narrow
        request = request._replace(family=family)
        yield strategy(problem, request, formula)
    for variant, settings in _variants(request, formula) if request.is_exploring else ():
        yield strategy(problem, request, formula, settings)._replace(variant=variant)


def _variants(request: Request, formula: Formula) -> Iterator[tuple[str, Settings]]:
    for scale, share in ((0.5, 0.5), (2, 0.5), (1, 0.25), (1, 0.75), (2, 0.75)):
        yield f"depth x{scale}, {share} of L2", Settings(depth_scale=scale, l2_share=share)
    usual = tiles.family_tile(request.family, formula)
    for vectors in (2, 3, 4):
        if rows := usual.rows * usual.vectors // vectors:
            yield f"tile {rows}x{vectors}", Settings(Tile(rows, vectors, usual.lanes))


def strategy(
    problem: Problem, request: Request, formula: Formula, settings: Settings = _USUAL
) -> Strategy:
    (a, b), family, caches = problem.factors, request.family, hardware.caches()
    m, n, k = problem.m, problem.n, problem.k
    usual = tiles.family_tile(family, formula)
    fitted = tiles.fitted_tile(family, formula, problem)
    if formula.grouping:
        fitted = fitted._replace(lanes=usual.lanes)
    is_narrow = n < 4 * usual.width or m < 4 * usual.rows
    tile = settings.tile or (fitted if is_narrow and request.is_hot else usual)
    if b.is_packed:
        vectors = min(tile.vectors, stored_width(b) // tile.lanes)
        tile = tile._replace(vectors=1 << vectors.bit_length() - 1)  # it must divide a panel

    b_size = formula.converted(formula.factors[1]).format.size
    group = formula.grouping.size if formula.grouping else 1
    packs_a = formula.converts(formula.factors[0]) or not (a.has_dense_rows or k == 1)
    most = _most_depth(formula, settings, packs_a) * group
    # With few rows, copying b is much of the work. Longer runs of its rows gained 10 to 20%, and
    # a and the result then need no prefetching.
    flat_depth = max(m, _SHALLOW_DEPTH) * group
    is_streamed = family.needs_l1 and b.has_dense_rows and not b.is_packed
    if is_flat := is_streamed and n >= 4 * m and flat_depth < min(most, k):
        most = flat_depth
    is_wide, is_lower = sums_wide(problem, formula, most), is_triangular(problem)
    depth = k if request.is_small else balanced(k, min(most, SUM_DEPTH) if is_wide else most, 4)
    unit = max(tile.width, stored_width(b))
    room = max(usual.width, int(settings.l2_share * caches.l2) * group // (depth * b_size))
    if packs_a and family.needs_l1:
        # A narrow tile can stream b from L3, and copying a less often gained up to 8%.
        room = max(room, min(8 * room, _WIDEST_TILES * usual.width))
    cols = max(1, room // unit) * unit

    unroll = tiles.unroll_for(family, formula)
    next_rows = prefetched_rows(problem, family, tile.rows) if unroll > 1 else 0
    if min(n, cols) >= tile.rows * tile.width:
        next_rows = min(next_rows, 1)
    kernel = Product(
        *(family, formula, UNKNOWN_BOX, tile),
        unroll=unroll,
        panel_width=tile.width if settings.repacks else stored_width(b),
        is_lower=is_lower,
        is_wide=is_wide,
        prefetch=Prefetch() if is_flat else Prefetch(results=True, next_rows=next_rows),
    )
    rows = tile.rows * _PACKED_TILES if packs_a else m
    blocking = Blocking(
        rows,
        cols,
        depth,
        tile.rows,
        unit,
        cuts_rows_first=k <= _SHALLOW_DEPTH,
        packs_a=packs_a,
        packs_b=settings.repacks,
    )

    shorter = problem._replace(k=ceil_div(k, group))
    each = costs.tile_cycles(shorter, fitted, ceil_div(depth, group), formula)
    each += _BLOCK_CYCLES * ceil_div(k, depth)
    each += ceil_div(n, room) * costs.copy_cycles(a, m, k, usual.lanes) * packs_a / group
    if settings.repacks:
        each += costs.copy_cycles(b, k, n, usual.lanes)
    elif formula.converts(formula.factors[1]):
        each *= 1.3
    waiting = costs.memory_cycles(problem._replace(a=None, m=0)) / 2 * settings.repacks
    waiting += costs.memory_cycles(problem._replace(n=0)) / 2 * (not a.has_dense_rows)
    cycles = costs.total_cycles(problem, each, is_lower) + waiting

    def story() -> list[str]:
        return [
            f"Tiles of {tile.rows} x {tile.width} results stay in registers "
            f"for {min(depth, k)} terms at a time.",
            f"One factor is copied in blocks of {min(depth, k)} x {min(cols, n)}, to stay cached."
            if settings.repacks
            else "The right factor is already in panels.",
            f"The other is {'copied a few rows at a time' if packs_a else 'read where it lies'}.",
            *([f"One instruction takes {group} terms of each sum."] if group > 1 else []),
        ]

    gains = k <= depth and (n <= cols or m < 64)
    return Strategy("blocked", problem, kernel, blocking, cycles, story, gains_from_sizes=gains)


def _most_depth(formula: Formula, settings: Settings, packs_a: bool) -> int:
    """A tile's rows of a nearly fill L1. Half this cost narrow tiles 10 to 25% in extra passes."""
    a_size = formula.converted(formula.factors[0]).format.size
    most = int(settings.depth_scale * min(hardware.caches().l1 // 8 // a_size, 2 * SUM_DEPTH))
    # A packed a is copied again for each block of b, so wide blocks win by 4%.
    return most // 2 if packs_a and not formula.grouping else most
