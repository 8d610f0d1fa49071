"""Rough cycle counts for one core. They only have to rank the algorithms."""

import math

from ..._core.operands import Operands
from ..._core.problem import LONG_RUN, Group, Operand, Problem
from ..jit.values import ceil_div
from ..kernels.dots import DotTile
from ..kernels.formula import Formula
from ..kernels.microkernel import Tile
from ..machine.model import Machine
from ..machine.tuned import KERNELS
from ..schedule.strategy import Cost


def tile_cycles(machine: Machine, problem: Problem, tile: Tile, kc: int, formula: Formula) -> float:
    """Of one product by register tiles."""
    core, m, n, k = machine.tuned.core, problem.m, problem.n, problem.k
    broadcasts = m * _parts(problem.factors[0])
    vectors, strips, groups = ceil_div(n, tile.lanes), ceil_div(n, tile.nr), ceil_div(m, tile.mr)
    multiplying = broadcasts * vectors * multiply_cycles(machine, formula)
    loading = (broadcasts * strips + groups * vectors) / core.load_pipes
    waiting = groups * strips * core.latency / tile.chains * (k > KERNELS.unrolled_depth)
    passes = ceil_div(k, kc)
    storing = m * vectors * (1 + core.partial_store * (passes - 1))
    overhead = groups * strips * passes * core.tile_overhead
    steps = k * max(multiplying, loading, waiting)
    return steps + storing + _scatter_cycles(machine, problem) + overhead


def dot_cycles(
    machine: Machine, problem: Problem, tile: DotTile, kc: int, formula: Formula, packs_a: bool
) -> float:
    """Of one product by tiles of dot products."""
    core, (a, b) = machine.tuned.core, problem.factors
    sums = tile.rows * tile.cols * _parts(a)
    a_load = 1 / core.load_pipes if packs_a else vector_load_cycles(machine, a, a.col, tile.lanes)
    b_load = vector_load_cycles(machine, b, b.row, tile.lanes)
    # Vectors along k are rarely aligned, so each load counts as two.
    loading = 2 * (tile.rows * a_load + tile.cols * b_load)
    shuffling = tile.rows * (_parts(a) - 1)
    step = max(sums * multiply_cycles(machine, formula), loading, core.latency / tile.chains)
    adding_lanes = core.lane_sum * sums + core.dot_row_overhead * tile.rows + core.tile_overhead
    each = ceil_div(problem.k, tile.lanes) * (step + shuffling)
    each += ceil_div(problem.k, kc) * adding_lanes
    return ceil_div(problem.m, tile.rows) * ceil_div(problem.n, tile.cols) * each


def multiply_cycles(machine: Machine, formula: Formula) -> float:
    core = machine.tuned.core
    if formula.sums.is_float or formula.grouping:
        return 1 / core.multiply_pipes
    return core.int64_multiply if formula.sums.bits == 64 else core.integer_multiply


def vector_load_cycles(machine: Machine, operand: Operand, stride: int, lanes: int) -> float:
    """For a vector whose elements are this far apart."""
    core = machine.tuned.core
    is_one_load = stride in (0, operand.dtype.itemsize)
    return 1 / core.load_pipes if is_one_load else lanes * core.element_copy


def copy_cycles(machine: Machine, operand: Operand, rows: int, cols: int, lanes: int) -> float:
    """To make a row-major copy."""
    core, vectors = machine.tuned.core, rows * ceil_div(cols, lanes)
    if operand.has_dense_rows or operand.col == 0:
        return core.vector_copy * vectors * _pieces(operand.col_group, lanes)
    if operand.has_dense_columns:
        return (1 + lanes * core.shuffles_per_lane) * vectors
    return (core.element_gather if operand.has_groups else core.element_copy) * rows * cols


def walking_cycles(machine: Machine, problem: Problem, lanes: int) -> float:
    """To visit each element of a sum's operands, with one kernel call for each stack."""
    core, m, n = machine.tuned.core, problem.m, problem.n
    run_cycles = machine.tuned.memory.l2_line_cycles * is_beyond_l2(machine, problem)

    def of_element(x: Operand) -> float:
        size, sides = x.dtype.itemsize, ((x.row, x.row_group, m), (x.col, x.col_group, n))
        at_once = (
            min(length, lanes) / _pieces(y, lanes) for step, y, length in sides if step == size
        )
        moving = (
            core.vector_copy / max([1, *at_once]) * (core.table_slowdown if x.has_groups else 1)
        )
        return moving + run_cycles * size / run_bytes(x, m, n)

    each = sum(of_element(x) for x in problem.operands if x)
    return problem.count * m * n * each + core.block_overhead * math.prod(problem.batch[:-1])


def axes_of(x: Operand, rows: int, cols: int) -> list[tuple[int, int]]:
    """The distance and length of each axis along which a matrix moves, the fastest first."""
    axes = [*(x.row_group or [(rows, x.row)]), *(x.col_group or [(cols, x.col)])]
    return sorted((abs(stride), length) for length, stride in axes if stride)


def run_bytes(x: Operand, rows: int, cols: int) -> int:
    """How much of a matrix lies together."""
    run = x.dtype.itemsize
    for stride, length in axes_of(x, rows, cols):
        run *= length if stride == run else 1
    return run


def _scatter_cycles(machine: Machine, problem: Problem) -> float:
    """For results and addends that do not run along the kernel's vectors."""
    matrices = (problem.c, problem.bias, problem.out)
    scattered = sum(1 for x in matrices if x and x.col and not x.has_dense_rows)
    return machine.tuned.core.element_scatter * problem.m * problem.n * scattered


def held_bytes(machine: Machine, stride: int, used_bytes: int) -> int:
    """How much of L1 each row takes, when this much of it is read."""
    return max(machine.spacing(stride), min(abs(stride), used_bytes))


def traffic(problem: Problem) -> Operands[int]:
    """The bytes of each operand, over the whole stack."""
    m, n, k, count = problem.m, problem.n, problem.k, problem.count
    sizes = Operands(a=m * (k if problem.b else n), b=k * n, c=m * n, bias=0, weights=k, out=m * n)
    return problem.operands.map(
        lambda x, size: x.dtype.itemsize * size * (count if any(x.batch) else 1) if x else 0, sizes
    )


def streaming_cycles(machine: Machine, size: int) -> float:
    """To read this many bytes in order. Those that fit in L2 hide behind the arithmetic."""
    return size / machine.tuned.memory.bytes_per_cycle if size > machine.caches.l2 else 0


def is_beyond_l2(machine: Machine, problem: Problem) -> bool:
    return sum(traffic(problem)) > machine.caches.l2


def cached_bytes(machine: Machine) -> int:
    """How much one core can expect to find cached."""
    caches = machine.caches
    return max(caches.l2, min(caches.l3 // 2, machine.tuned.memory.max_cached_bytes))


def is_beyond_caches(machine: Machine, problem: Problem) -> bool:
    return sum(traffic(problem)) > cached_bytes(machine)


def of_stack(machine: Machine, problem: Problem, each: Cost, is_lower: bool = False) -> Cost:
    """The whole problem's cost, from that of one product with its operands in the caches."""
    count = problem.count * (machine.tuned.tiles.triangle_share if is_lower else 1)
    memory = streaming_cycles(machine, sum(traffic(problem)))
    return Cost(count * each.arithmetic, count * each.packing, memory, count * each.stalls)


def _pieces(group: Group, lanes: int) -> float:
    """How many loads or stores a vector takes along a dense group of axes."""
    length = group[-1][0] if group else lanes
    extra = max(0, lanes // (length & -length) - 1)
    # In long runs, only the vectors that straddle an end go piece by piece.
    return 1 + extra * (min(1, lanes / length) if length >= LONG_RUN else 1)


def _parts(operand: Operand) -> int:
    return 2 if operand.dtype.kind == "c" else 1
