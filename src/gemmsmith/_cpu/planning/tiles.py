"""Chooses register tiles. Of a tile, only its chains, and a dot's lanes, can change any bits."""

import functools

from ..._core.problem import Problem
from ..jit.values import ceil_div, ceil_power_of_two
from ..kernels.dots import DotTile
from ..kernels.formula import Formula
from ..kernels.microkernel import Tile
from ..machine.families import Family
from ..machine.model import Machine
from ..machine.tuned import DotsTuning
from ..schedule.division import balanced

_SPARE_REGISTERS = 2  # for the operands of a multiply-add
_MANY_TILES = 120  # beyond this many rows or columns, tiles at the edge are too few to matter


def full_lanes(family: Family, formula: Formula) -> int:
    """Elements of b in a whole vector."""
    return max(1, family.vector_bytes // formula.packed_b.size)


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


def chains_for(machine: Machine, accumulators: int, terms: int) -> int:
    """Enough independent sums to cover a multiply-add's latency."""
    tuned = machine.tuned
    if terms < tuned.tiles.chained_depth or accumulators > tuned.core.latency:
        return 1
    return 2 if 2 * accumulators > tuned.core.latency else 4


def fitted_tile(machine: Machine, formula: Formula, problem: Problem) -> Tile:
    """As many accumulators as the family's own tile has, arranged to waste least on this result."""
    family, tuned = machine.family, machine.tuned.tiles
    usual, parts = family_tile(family, formula), formula.factors[0].format.parts
    m, n, a = problem.m, problem.n, problem.factors[0]
    lanes = min(usual.lanes, ceil_power_of_two(n))
    needed = ceil_div(n, lanes)
    # Unless each vector of b is used only once, it takes a register too.
    fitting = (family.registers - _SPARE_REGISTERS) // (m * parts + (m * parts > 1))
    most = usual.vectors if m > 2 else min(tuned.max_vectors, fitting) & -2
    # Even pieces matter only when there are few of them.
    vectors = most if needed > 4 * most else balanced(needed, most)
    max_mr = max(1, min(usual.mr * usual.vectors // vectors, tuned.max_mr // parts))
    if a.has_dense_rows and machine.shares_sets(a.row, ways=0.5):
        max_mr = min(max_mr, tuned.max_conflicting_mr)
    return Tile(max_mr if m > 8 * max_mr else balanced(m, max_mr), vectors, lanes)


def for_small_matrices(machine: Machine, tile: Tile, m: int, is_from_memory: bool = False) -> Tile:
    tuned = machine.tuned.tiles
    by_vectors = tuned.small_mr_from_memory if is_from_memory else tuned.small_mr
    max_mr = by_vectors[min(tile.vectors, len(by_vectors)) - 1]
    return tile if tile.mr <= max_mr else tile._replace(mr=balanced(m, max_mr))


def product_tile(
    machine: Machine, formula: Formula, problem: Problem, is_hot: bool, may_chain: bool
) -> Tile:
    """Until the shape is hot, one of a few tiles that many shapes share, with the same chains."""
    fitted = fitted_tile(machine, formula, problem)
    accumulators = fitted.mr * fitted.vectors * formula.factors[0].format.parts
    chains = chains_for(machine, accumulators, problem.k) if may_chain else 1
    if is_hot:
        return fitted._replace(chains=chains)
    usual = family_tile(machine.family, formula)
    if chains > 1:
        mr, vectors = ceil_power_of_two(fitted.mr), ceil_power_of_two(fitted.vectors)
        return Tile(mr, vectors, usual.lanes, chains)
    return usual


def dot_tile(machine: Machine, formula: Formula, m: int, n: int, is_hot: bool) -> DotTile:
    family, tuned = machine.family, machine.tuned.dots
    parts = formula.factors[0].format.parts
    lanes = full_lanes(family, formula)
    side = 4 if family.registers == 32 else 3
    if not is_hot:
        rows = 1 if m == 1 else max(1, (side if m > 2 else 2) // parts)
        return DotTile(
            rows,
            1 if n == 1 else 2 if n == 2 else tuned.max_tile[1] // parts if m == 1 else side,
            lanes,
        )
    return _fitted_dot_tile(
        tuned, family.registers, parts, lanes, min(m, _MANY_TILES), min(n, _MANY_TILES)
    )


@functools.lru_cache(maxsize=1024)
def _fitted_dot_tile(
    tuned: DotsTuning, registers: int, parts: int, lanes: int, m: int, n: int
) -> DotTile:
    (max_rows, max_cols), (bounding, added) = tuned.max_tile, tuned.load_cycles

    def cost(tile: DotTile) -> float:
        multiplies = tile.rows * tile.cols * parts
        step = max(multiplies, bounding * (tile.rows + tile.cols)) + added * (tile.rows + tile.cols)
        return ceil_div(m, tile.rows) * ceil_div(n, tile.cols) * step

    fitting = (
        DotTile(rows, cols, lanes)
        for rows in range(1, min(m, max_rows) + 1)
        for cols in range(1, min(n, max_cols) + 1)
        if rows * parts * (cols + 1) + _SPARE_REGISTERS <= registers
    )
    return min(fitting, key=cost)
