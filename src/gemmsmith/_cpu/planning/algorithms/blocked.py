"""The classic way: pack a block of b into cached panels, and sweep rows of a past them."""

from collections.abc import Iterator
from typing import NamedTuple

from ...._core.problem import Problem
from ...jit.values import ceil_div
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.formula import Formula
from ...kernels.microkernel import Microkernel, Tile
from ...kernels.prefetching import Prefetch
from ...machine.model import Machine
from ...schedule.division import balanced
from ...schedule.packing import stored_width
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs, instructions, tiles
from ..request import Request
from .common import SUM_DEPTH, is_triangular, kc_unit, prefetched_rows, sums_wide, tile_story
from .guarded import can_scan

# What tuning tries: multiples of the usual kc with shares of L2, and vectors in a tile.
_OTHER_BLOCKS = (0.5, 0.5), (2, 0.5), (1, 0.25), (1, 0.75), (2, 0.75)
_OTHER_VECTORS = 2, 3, 4


class Variant(NamedTuple):
    tile: Tile | None = None
    kc_scale: float = 1
    l2_share: float | None = None
    packs_b: bool = True  # False reads gs.pack's panels as they are


_USUAL = Variant()


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    formula = Formula.of(problem)
    if problem.factors[1].panels:
        yield strategy(problem, request, formula, Variant(packs_b=False))
    yield strategy(problem, request, formula)
    if narrow := instructions.grouped(request.machine, formula):
        grouped = strategy(problem, request._replace(machine=narrow[0]), narrow[1])
        if not grouped.flushes_subnormals or (can_scan(problem) and not request.is_small):
            request, formula = request._replace(machine=narrow[0]), narrow[1]
            yield grouped
    for name, variant in _variants(request, formula) if request.is_exploring else ():
        yield strategy(problem, request, formula, variant)._replace(variant=name)


def _variants(request: Request, formula: Formula) -> Iterator[tuple[str, Variant]]:
    for scale, share in _OTHER_BLOCKS:
        yield f"depth x{scale}, {share} of L2", Variant(kc_scale=scale, l2_share=share)
    usual = tiles.family_tile(request.machine.family, formula)
    for vectors in _OTHER_VECTORS:
        if mr := usual.mr * usual.vectors // vectors:
            yield f"tile {mr}x{vectors}", Variant(Tile(mr, vectors, usual.lanes))


def strategy(
    problem: Problem, request: Request, formula: Formula, variant: Variant = _USUAL
) -> Strategy:
    machine, (a, b), m, n, k = request.machine, problem.factors, problem.m, problem.n, problem.k
    family, tuned = machine.family, machine.tuned.blocked
    usual = tiles.family_tile(family, formula)
    fitted = tiles.fitted_tile(machine, formula, problem)
    if formula.grouping:
        fitted = fitted._replace(lanes=usual.lanes)
    is_narrow = n < tuned.narrow_tiles * usual.nr or m < tuned.narrow_tiles * usual.mr
    tile = variant.tile or (fitted if is_narrow and request.is_hot else usual)
    if b.panels:
        vectors = min(tile.vectors, stored_width(b) // tile.lanes)
        tile = tile._replace(vectors=1 << vectors.bit_length() - 1)  # it must divide a panel

    group = formula.grouping.size if formula.grouping else 1
    packs_a = formula.converts(formula.factors[0]) or not (
        (a.has_dense_rows and not a.col_group) or k == 1
    )
    max_kc = _max_kc(machine, formula, variant, packs_a) * group
    # With few rows, packing b is much of the work. Shallow blocks read longer runs of its rows,
    # and a and the result then need no prefetching.
    shallow_kc = max(m, tuned.shallow_kc) * group
    is_streamed = tuned.packs_shallow_for_few_rows and b.has_dense_rows and not b.is_packed
    has_few_rows = n >= tuned.min_shallow_aspect * m
    if is_shallow := is_streamed and has_few_rows and shallow_kc < min(max_kc, k):
        max_kc = shallow_kc
    is_wide, is_lower = sums_wide(problem, formula, max_kc), is_triangular(machine, problem)
    kc = (
        k
        if request.is_small
        else balanced(k, min(max_kc, SUM_DEPTH) if is_wide else max_kc, kc_unit(problem))
    )

    block_bytes = int((variant.l2_share or tuned.l2_share) * machine.caches.l2)
    room = max(usual.nr, block_bytes * group // (kc * formula.packed_b.size))
    scale = tuned.nc_scale if packs_a else _nc_scale_in_place(machine, problem, kc, block_bytes)
    room = max(room, min(scale * room, tuned.widest_tiles * usual.nr))
    col_unit = max(tile.nr, stored_width(b))
    nc = max(1, room // col_unit) * col_unit

    unroll = tiles.unroll_for(family, formula)
    next_rows = prefetched_rows(machine, problem, tile.mr) if unroll > 1 else 0
    # A shallow tile is over before its own results have come from memory.
    is_brief = k <= tuned.shallow_kc and costs.is_beyond_caches(machine, problem)
    looks_below = is_brief and not problem.has_groups
    below = tile.mr * looks_below
    prefetch = Prefetch(results=not looks_below, later_results=below, next_rows=next_rows)
    kernel = Microkernel(
        *(family, formula, UNKNOWN_BOX, tile),
        unroll=unroll,
        panel_width=tile.nr if variant.packs_b else stored_width(b),
        is_lower=is_lower,
        is_wide=is_wide,
        prefetch=Prefetch() if is_shallow else prefetch,
    )
    blocking = Blocking(
        mc=tile.mr * tuned.packed_tiles if packs_a else m,
        nc=nc,
        kc=kc,
        row_unit=tile.mr,
        col_unit=col_unit,
        cuts_rows_first=k <= tuned.shallow_kc,
        packs_a=packs_a,
        packs_b=variant.packs_b,
    )

    def story() -> list[str]:
        return [
            tile_story(tile.mr, tile.nr, min(kc, k)),
            f"One factor is copied in blocks of {min(kc, k)} x {min(nc, n)}, to stay cached."
            if variant.packs_b
            else "The right factor is already in panels.",
            f"The other is {'copied a few rows at a time' if packs_a else 'read where it lies'}.",
            *([f"One instruction takes {group} terms of each sum."] if group > 1 else []),
        ]

    cost = _cost(machine, problem, kernel._replace(tile=fitted), blocking._replace(nc=room))
    gains = k <= kc and (n <= nc or m < tuned.sized_rows)
    return Strategy("blocked", problem, kernel, blocking, cost, story, gains_from_sizes=gains)


def _nc_scale_in_place(machine: Machine, problem: Problem, kc: int, block_bytes: int) -> int:
    tuned, caches = machine.tuned.blocked, machine.caches
    if kc <= tuned.shallow_kc or problem.m * kc * problem.factors[0].dtype.itemsize <= caches.l2:
        return 1
    return min(tuned.nc_scale, int(tuned.l3_share * caches.l3) // block_bytes)


def _max_kc(machine: Machine, formula: Formula, variant: Variant, packs_a: bool) -> int:
    a_size = formula.converted(formula.factors[0]).format.size
    filling_l1 = machine.caches.l1 // machine.tuned.blocked.l1_rows // a_size
    most = int(variant.kc_scale * min(filling_l1, 2 * SUM_DEPTH))
    # A packed a is copied again for each block of b, so shallower and wider blocks win, by 4%.
    return most // 2 if packs_a and not formula.grouping else most


def _cost(machine: Machine, problem: Problem, kernel: Microkernel, blocking: Blocking) -> Cost:
    (a, b), formula, m, n, k = problem.factors, kernel.formula, problem.m, problem.n, problem.k
    group = formula.grouping.size if formula.grouping else 1
    lanes = tiles.full_lanes(machine.family, formula)
    in_groups = problem._replace(k=ceil_div(k, group))
    kc = ceil_div(blocking.kc, group)
    arithmetic = costs.tile_cycles(machine, in_groups, kernel.tile, kc, formula)
    arithmetic += machine.tuned.core.block_overhead * ceil_div(k, blocking.kc)
    packing = 0.0
    if blocking.packs_a:
        packing += ceil_div(n, blocking.nc) * costs.copy_cycles(machine, a, m, k, lanes) / group
    if blocking.packs_b:
        packing += costs.copy_cycles(machine, b, k, n, lanes)
    elif formula.converts(formula.factors[1]):
        slowdown = machine.tuned.blocked.converting_slowdown
        arithmetic, packing = slowdown * arithmetic, slowdown * packing
    cost = costs.of_stack(machine, problem, Cost(arithmetic, packing), kernel.is_lower)

    # While a factor is packed from memory, no arithmetic hides the wait.
    traffic = costs.traffic(problem)
    packed = (traffic.b, blocking.packs_b), (traffic.a, bool(a.col_group) or not a.has_dense_rows)
    waits = (costs.streaming_cycles(machine, size + traffic.weights) for size, x in packed if x)
    is_scanned = formula.grouping and formula.grouping.flushes_subnormals
    scan = costs.streaming_cycles(machine, traffic.a + traffic.b) if is_scanned else 0
    return cost._replace(stalls=sum(waits) / 2 + scan)
