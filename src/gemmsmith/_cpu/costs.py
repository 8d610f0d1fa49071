"""Rough cycle counts for one core with two multiply-add pipes. They only have to rank."""

from .._problem import Operand, Problem
from . import hardware
from .jit.values import ceil_div
from .kernels.dots import DotTile
from .kernels.formula import Formula
from .kernels.product import Tile

_LATENCY = 4
_TILE_CYCLES = 12  # to start a tile and leave its loop
_WAY_BYTES = 4096
_BYTES_PER_CYCLE = 8  # from beyond L2
_MOST_CACHED_BYTES = 12 << 20  # other cores take the rest of a large L3


def tile_cycles(problem: Problem, tile: Tile, depth: int, formula: Formula) -> float:
    """Of one product, whose k goes by in runs of `depth`."""
    m, n, k = problem.m, problem.n, problem.k
    broadcasts = m * _parts(problem.factors[0])
    vectors, strips, groups = (
        ceil_div(n, tile.lanes),
        ceil_div(n, tile.width),
        ceil_div(m, tile.rows),
    )
    step = max(
        broadcasts * vectors * multiply_cycles(formula),
        broadcasts * strips / 2 + groups * vectors / 2,
        groups * strips * _LATENCY / tile.chains * (k > 8),
    )
    passes = ceil_div(k, depth)
    stores = m * vectors * (1.5 * passes - 0.5) + scatter_cycles(problem)
    return k * step + stores + groups * strips * passes * _TILE_CYCLES


def dot_cycles(problem: Problem, tile: DotTile, depth: int, formula: Formula) -> float:
    a, b = problem.factors
    multiplies = tile.rows * tile.cols * _parts(a)
    loads = tile.rows * vector_load_cycles(a, tile.lanes) + tile.cols * vector_load_cycles(
        b.T, tile.lanes
    )
    step = max(
        multiplies * multiply_cycles(formula), 2 * loads, _LATENCY / tile.chains
    ) + tile.rows * (_parts(a) - 1)
    each = ceil_div(problem.k, tile.lanes) * step
    each += ceil_div(problem.k, depth) * (2 * multiplies + 6 * tile.rows + _TILE_CYCLES)
    return ceil_div(problem.m, tile.rows) * ceil_div(problem.n, tile.cols) * each


def multiply_cycles(formula: Formula) -> float:
    if formula.sums.is_float or formula.grouping:
        return 0.5
    return 1.5 if formula.sums.bits == 64 else 1


def vector_load_cycles(operand: Operand, lanes: int) -> float:
    return 0.5 if operand.has_dense_rows or operand.col == 0 else lanes


def copy_cycles(operand: Operand, rows: int, cols: int, lanes: int) -> float:
    """To make a row-major copy."""
    if operand.has_dense_rows or operand.col == 0:
        return 2.0 * rows * ceil_div(cols, lanes)
    if operand.has_dense_columns:
        return (1 + lanes / 4) * rows * ceil_div(cols, lanes)
    return 1.0 * rows * cols


def scatter_cycles(problem: Problem) -> float:
    """For results and addends that do not run along the kernel's vectors."""
    matrices = (problem.c, problem.bias, problem.out)
    return (
        1.5
        * problem.m
        * problem.n
        * sum(1 for x in matrices if x and x.col and not x.has_dense_rows)
    )


def shares_sets(stride: int) -> bool:
    """Whether a tile's rows, this far apart, all meet in one or two sets of L1."""
    return abs(stride) > _WAY_BYTES // 2 and (stride + 8) % _WAY_BYTES <= 16


def held_bytes(stride: int, used_bytes: int) -> int:
    """How much of L1 each row takes, when this much of it is read."""
    stride = abs(stride)
    spacing = _WAY_BYTES if shares_sets(stride) else stride & -stride
    return max(spacing, min(stride, used_bytes))


def _bytes_beyond_l2(problem: Problem) -> int:
    """Of all the operands; zero if they fit in L2."""
    m, n, k, count = problem.m, problem.n, problem.k, problem.count
    sizes = (m * k if problem.b else m * n, k * n, m * n, 0, k, m * n)
    moved = 0
    for x, size in zip(problem.operands, sizes, strict=True):
        if x:
            moved += x.dtype.itemsize * size * (count if any(x.batch) else 1)
    return moved if moved > hardware.caches().l2 else 0


def memory_cycles(problem: Problem) -> float:
    return _bytes_beyond_l2(problem) / _BYTES_PER_CYCLE


def is_beyond_caches(problem: Problem) -> bool:
    return _bytes_beyond_l2(problem) > min(hardware.caches().l3 // 2, _MOST_CACHED_BYTES)


def total_cycles(problem: Problem, each: float, is_lower: bool = False) -> float:
    """Of the whole stack, from the arithmetic of one product."""
    return problem.count * each * (0.55 if is_lower else 1) + memory_cycles(problem)


def _parts(operand: Operand) -> int:
    return 2 if operand.dtype.kind == "c" else 1
