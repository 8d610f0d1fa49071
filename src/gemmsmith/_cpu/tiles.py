"""Chooses register tiles. Of a tile, only its chains, and a dot's lanes, can change any bits."""

import functools

from .._problem import Problem
from .division import balanced
from .families import Family
from .jit.values import ceil_div, ceil_power_of_two
from .kernels.dots import DotTile
from .kernels.formula import Formula
from .kernels.product import Tile

_MOST_ROWS = 12
_MOST_CROWDED_ROWS = 6  # when they all fall into the same sets of an 8-way L1
_CHAINED_DEPTH = 64  # shorter sums overlap with the next tile's instead


def full_lanes(family: Family, formula: Formula) -> int:
    """Elements of b in a whole vector."""
    return max(1, family.vector_bytes // formula.converted(formula.factors[1]).format.size)


@functools.lru_cache(maxsize=1024)
def family_tile(family: Family, formula: Formula) -> Tile:
    is_complex = formula.factors[0].format.parts == 2
    return Tile(
        *(family.complex_tile if is_complex else family.real_tile), full_lanes(family, formula)
    )


def unroll_for(family: Family, formula: Formula) -> int:
    """LLVM reorders the additions of an unrolled integer loop, and then runs out of registers."""
    takes_bytes = formula.grouping and formula.grouping.size == 4
    return family.unroll if formula.sums.is_float or takes_bytes else 1


def chains_for(accumulators: int, steps: int) -> int:
    """Enough independent sums to cover a multiply-add's latency."""
    return 1 if steps < _CHAINED_DEPTH or accumulators > 4 else 2 if accumulators > 2 else 4


def fitted_tile(family: Family, formula: Formula, problem: Problem) -> Tile:
    """As many accumulators as the family's own tile has, arranged to waste least on this result."""
    usual = family_tile(family, formula)
    m, n, a = problem.m, problem.n, problem.factors[0]
    cells = usual.rows * usual.vectors
    lanes = min(usual.lanes, ceil_power_of_two(n))
    needed = ceil_div(n, lanes)
    parts = formula.factors[0].format.parts
    # Unless each vector of b is used only once, it takes a register too.
    fitting = min(8, (family.registers - 2) // (m * parts + (m * parts > 1)))
    most = usual.vectors if m > 2 else fitting & -2
    vectors = most if needed > 4 * most else balanced(needed, most)
    most_rows = max(1, min(cells // vectors, _MOST_ROWS // parts))
    if a.row % 2048 == 0 and a.has_dense_rows:
        most_rows = min(most_rows, _MOST_CROWDED_ROWS)
    return Tile(most_rows if m > 8 * most_rows else balanced(m, most_rows), vectors, lanes)


def shortened(family: Family, tile: Tile, m: int, is_from_memory: bool = False) -> Tile:
    """For small matrices: lower tiles spread out the stores and prefetches.

    On a Zen 4 core that gained up to 12% from the caches, and up to 100% from memory.
    """
    by_vectors = (4, 3, 3) if is_from_memory else (tile.rows, 6, 4)
    most = by_vectors[min(tile.vectors, 3) - 1]
    if family.needs_l1 or tile.rows <= most:
        return tile
    return tile._replace(rows=balanced(m, most))


def product_tile(
    family: Family, formula: Formula, problem: Problem, is_hot: bool, may_chain: bool
) -> Tile:
    fitted = fitted_tile(family, formula, problem)
    accumulators = fitted.rows * fitted.vectors * formula.factors[0].format.parts
    chains = chains_for(accumulators, problem.k) if may_chain else 1
    if is_hot:
        return fitted._replace(chains=chains)
    usual = family_tile(family, formula)
    if chains > 1:
        return Tile(
            ceil_power_of_two(fitted.rows), ceil_power_of_two(fitted.vectors), usual.lanes, chains
        )
    return usual


def dot_tile(family: Family, formula: Formula, m: int, n: int, is_hot: bool) -> DotTile:
    parts = formula.factors[0].format.parts
    lanes = max(1, family.vector_bytes // formula.converted(formula.factors[1]).format.size)
    side = 4 if family.registers == 32 else 3
    if not is_hot:
        rows = 1 if m == 1 else max(1, (side if m > 2 else 2) // parts)
        return DotTile(
            rows, 1 if n == 1 else 2 if n == 2 else 8 // parts if m == 1 else side, lanes
        )

    # Beyond this, edge tiles are too few to matter.
    return _fitted_dot_tile(family.registers, parts, lanes, min(m, 120), min(n, 120))


@functools.lru_cache(maxsize=1024)
def _fitted_dot_tile(registers: int, parts: int, lanes: int, m: int, n: int) -> DotTile:
    def cost(tile: DotTile) -> float:
        multiplies = tile.rows * tile.cols * parts
        step = max(multiplies, 1.5 * (tile.rows + tile.cols)) + 0.5 * (tile.rows + tile.cols)
        return ceil_div(m, tile.rows) * ceil_div(n, tile.cols) * step

    fitting = (
        DotTile(rows, cols, lanes)
        for rows in range(1, min(m, 6) + 1)
        for cols in range(1, min(n, 8) + 1)
        if rows * parts * (cols + 1) + 2 <= registers
    )
    return min(fitting, key=cost)
