"""The classic way: copy a block of b into panels that stay in L2, and sweep rows of a past them."""

from collections.abc import Iterator

from ..._call import STORED_PANEL_BYTES
from ..._problem import Problem
from .. import costs, hardware, tiles
from ..division import balanced
from ..jit.values import ceil_div
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.formula import Formula
from ..kernels.product import Prefetch, Product, Tile
from ..program import Request
from ..strategy import Blocking, Strategy
from .common import SUM_DEPTH, is_triangular, sums_wide


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    family, formula = request.family, Formula.of(problem)
    usual = tiles.family_tile(family, formula)
    is_narrow = problem.n < 4 * usual.width or problem.m < 4 * usual.rows
    fitted = tiles.fitted_tile(family, formula, problem.m, problem.n)
    tile = fitted if is_narrow and request.is_hot else usual
    yield _strategy(problem, request, tile, fitted)
    if request.is_exploring:
        for depth, share in ((0.5, 0.5), (2, 0.5), (1, 0.25), (1, 0.75), (2, 0.75)):
            variant = f"depth x{depth}, {share} of L2"
            yield _strategy(problem, request, tile, fitted, depth, share)._replace(variant=variant)
        cells = usual.rows * usual.vectors
        for vectors in {2, 3, 4} - {tile.vectors}:
            if (rows := cells // vectors) * formula.factors[0].format.parts <= 12 and rows:
                other = Tile(rows, vectors, usual.lanes)
                yield _strategy(problem, request, other, other)._replace(
                    variant=f"tile {rows}x{vectors}"
                )


def _strategy(
    problem: Problem,
    request: Request,
    tile: Tile,
    costed: Tile,
    deeper: float = 1,
    share: float = 0.5,
) -> Strategy:
    (a, b), formula, caches = problem.factors, Formula.of(problem), hardware.caches()
    m, n, k = problem.m, problem.n, problem.k
    a_size, b_size = (formula.converted(x).format.size for x in formula.factors)
    is_wide, is_lower = sums_wide(problem, formula), is_triangular(problem)
    most = SUM_DEPTH if is_wide else int(deeper * min(caches.l1 // 16 // a_size, 2 * SUM_DEPTH))
    depth = balanced(k, max(most, 16), 4)
    stored_width = STORED_PANEL_BYTES // b.dtype.itemsize if b.is_packed else 0
    if stored_width % tile.width:
        tile = tile._replace(vectors=1 << tile.vectors.bit_length() - 1)
    unit = max(tile.width, stored_width)
    cols = max(unit, int(share * caches.l2) // (depth * b_size) // unit * unit)

    converts_a = (
        formula.converted(formula.factors[0]).format.number.bits != formula.factors[0].format.bits
    )
    is_plain = formula.factors[0].format.is_float == formula.sums.is_float and a.dtype.isnative
    packs_a = (
        converts_a or not is_plain or formula.result.is_half or not (a.has_dense_rows or k == 1)
    )
    rows = tile.rows * 8 if packs_a else m
    prefetch = Prefetch(results=True, next_rows=True)
    kernel = Product(
        request.family,
        formula,
        UNKNOWN_BOX,
        tile,
        4,
        stored_width or tile.width,
        False,
        is_lower,
        is_wide,
        prefetch,
    )
    blocking = Blocking(
        rows, cols, depth, tile.rows, unit, packs_a=packs_a, packs_b=not b.is_packed
    )

    lanes = tiles.full_lanes(request.family, formula)
    each = costs.tile_cycles(problem, costed, depth) + 150 * ceil_div(k, depth)
    each += ceil_div(n, cols) * costs.copy_cycles(a, m, k, lanes) * packs_a
    each += costs.copy_cycles(b, k, n, lanes) * blocking.packs_b
    cycles = (
        costs.total_cycles(problem, each, is_lower)
        + costs.memory_cycles(problem._replace(a=None)) / 4
    )

    def story() -> list[str]:
        return [
            f"Tiles of {tile.rows} x {tile.width} results stay in registers for {depth} terms at a time.",
            "The right factor is already in panels."
            if b.is_packed
            else f"One factor is copied in blocks of {depth} x {min(cols, n)}, which stay in L2.",
            f"The other is {'copied a few rows at a time' if packs_a else 'read where it lies'}.",
        ]

    return Strategy(
        "blocked",
        problem,
        kernel,
        blocking,
        cycles,
        story,
        gains_from_sizes=k <= depth and (n <= cols or m < 64),
    )
