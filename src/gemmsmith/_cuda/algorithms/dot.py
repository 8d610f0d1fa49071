"""A product as long dot products, by a kernel of our own: made for tall-skinny `a.T @ b`.

It takes any product, so it also runs those that cuBLASLt lacks. As many blocks as the GPU runs at
once take turns along k, and read the inputs in their own storage order. A second pass adds the
blocks' sums in a fixed order, and applies the scalars.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from ..._core.axes import simplify_product
from ..._core.call import Activation
from ..._core.operands import BIAS, C
from ..._core.problem import Operand, Problem
from .. import costs, estimates
from ..commands import (
    Candidate,
    CommandList,
    DeviceRequest,
    accumulator,
    bytes_of,
    floor_power_of_two,
    like_out,
    round_up,
    runs_down,
)
from ..driver import THREADS
from ..launches import VECTOR_BYTES, BoundKernel, Piece, add_launch, kernel_for
from ..parameters import DepthSplit
from ..passes import add_finish

NAME = "dot"
VARIANTS = ()

_WIDEST_PANEL = 32  # up to here each input is read once
_MIN_UNROLLED_DEPTH = 8192  # below this, unrolling does not repay its time to compile
CHUNK_BYTES = 16 << 10  # in flight for each block; two blocks cover the latency of memory
_MIN_RESIDENT_BLOCKS = 2
# The largest register tile that leaves room for a chunk in flight, by the widest type's size.
_TILES = {4: (8, 4), 8: (4, 4), 16: (4, 2)}
_REGISTER_BYTES = 4  # what even the narrowest load takes up
_MAX_UNROLLED_PRODUCTS = 640  # of real numbers; more would overflow the instruction cache


class ChunkOrder(IntEnum):
    """How a factor's chunk lies in memory. kernels/dot.cu has the same names."""

    DEEP = 0  # a run along the depth for each line of the panel
    WIDE = 1  # a run across the panel for each step of the depth
    FLAT = 2  # the same, with no gap between the runs


class FactorLoads(NamedTuple):
    """How a block reads one factor, or the weights."""

    order: ChunkOrder
    width: int  # lines in a panel
    vector: int  # elements in a load
    itemsize: int

    @property
    def bytes_held(self) -> int:
        """In registers, for each step of the depth."""
        return self.width * max(self.itemsize, _REGISTER_BYTES // self.vector)

    def lanes(self, chunk: int) -> int:
        """Threads side by side along a run: the power of two that leaves the fewest idle."""
        runs, length = {
            ChunkOrder.DEEP: (self.width, chunk),
            ChunkOrder.WIDE: (chunk, self.width),
            ChunkOrder.FLAT: (1, chunk * self.width),
        }[self.order]
        loads = length // self.vector
        # Fewer than eight neighbours would split cache lines.
        options = [1 << x for x in range(THREADS.bit_length()) if 1 << x >= min(8, loads)]
        return min(reversed(options), key=lambda x: -(-loads // x) * -(-runs * x // THREADS))


class DotTiling(NamedTuple):
    tile_rows: int
    tile_cols: int
    group_rows: int
    group_cols: int
    turn: int  # steps of the depth that a group takes at once
    chunk: int

    @property
    def panel(self) -> Piece:
        return Piece(self.tile_rows * self.group_rows, self.tile_cols * self.group_cols)

    @property
    def products_each(self) -> int:
        """For one thread in one chunk."""
        return self.panel.rows * self.panel.cols * self.chunk // THREADS


def candidate(problem: Problem, _request: DeviceRequest) -> Candidate | None:
    if not problem.b or 0 in problem.result.shape:
        return None
    problem = simplify_product(problem)
    reason = "gemmsmith's own kernel for long sums, which reads any dtype and strides in place."
    # Only the second pass writes, and by then the factors have been read.
    late = (C, BIAS)
    return Candidate(
        NAME, seconds(problem), reason, lambda commands: _build(commands, problem), late, late
    )


def seconds(problem: Problem) -> float:
    """Of a simplified product. Each panel reads its own lines of both factors."""
    m, n, k = problem.m, problem.n, problem.k
    a, b = (x.dtype.itemsize for x in problem.factors)
    rows, cols = min(m, _WIDEST_PANEL), min(n, _WIDEST_PANEL)
    panels = problem.count * -(-m // rows) * -(-n // cols)
    once = costs.moved_bytes(problem)
    again = max(0, panels * k * (rows * a * (not _reads_once(problem)) + cols * b) - once)
    cost = estimates.MULTIPLICATION_COSTS[accumulator(problem.dtype).name]
    cost *= 2 if max(a, b) < _REGISTER_BYTES else 1  # every thread widens what it multiplies
    multiplying = panels * rows * cols * k * cost / estimates.DOT_MULTIPLICATIONS_PER_SECOND
    moving = costs.seconds_to_move(once + estimates.CACHED_BYTE_COST * again)
    moving *= estimates.DOT_WIDE_BYTE_COST if panels > problem.count else 1
    closing = estimates.LAUNCH_SECONDS + panels * estimates.DOT_BLOCK_SECONDS
    return estimates.LAUNCH_SECONDS + max(moving, multiplying) + closing


def kernel_of(commands: CommandList, problem: Problem) -> tuple[BoundKernel, DotTiling]:
    """The first pass. Its `out` is the layout of one slice's sums, and has no memory yet."""
    a, b = problem.factors
    readings = {
        "A": _reading(commands, problem, a.T, problem.m),
        "B": _reading(commands, problem, b, problem.n),
        "WEIGHTS": _reading(commands, problem, problem.weights or b, 1),
    }
    reads_once = _reads_once(problem)
    is_read = {"A": not reads_once, "B": True, "WEIGHTS": bool(problem.weights)}
    tiling = _tiling(problem, [x for name, x in readings.items() if is_read[name]])
    constants = {name.upper(): value for name, value in tiling._asdict().items()}
    for name, x in readings.items():
        constants[f"{name}_ORDER"], constants[f"{name}_WIDTH"] = x.order, x.width
        constants[f"{name}_VECTOR"], constants[f"{name}_LANES"] = x.vector, x.lanes(tiling.chunk)
    real_products = tiling.products_each * (4 if problem.dtype.kind == "c" else 1)
    sums = like_out(accumulator(problem.dtype), problem)
    kernel = kernel_for(
        "dot",
        problem._replace(c=None, bias=None, out=sums, activation=Activation.NONE),
        tiling.panel,
        **constants,
        A_IS_CONJUGATED=a.is_conjugated,
        B_IS_CONJUGATED=b.is_conjugated,
        A_IS_B=reads_once,
        B_IS_REAL=problem.dtype.kind == "c" and b.dtype.kind != "c",
        IS_ONE_PANEL=max(problem.m, problem.n) <= _WIDEST_PANEL,
        IS_UNROLLED=real_products <= _MAX_UNROLLED_PRODUCTS and problem.k >= _MIN_UNROLLED_DEPTH,
        MIN_RESIDENT_BLOCKS=_MIN_RESIDENT_BLOCKS,
    )
    return kernel, tiling


def _reads_once(problem: Problem) -> bool:
    """Whether both factors' panels are the same memory."""
    a, b = problem.factors
    return (
        (a.slot == b.slot or problem.a_is_b)
        and a.dtype == b.dtype
        and a.T.is_laid_out_like(b)
        and problem.m == problem.n <= _WIDEST_PANEL
    )


def _reading(commands: CommandList, problem: Problem, x: Operand, lines: int) -> FactorLoads:
    """Takes an operand whose rows are the depth."""
    size, width = x.dtype.itemsize, min(lines, _WIDEST_PANEL)
    if lines == width and x.row == width * size and (width == 1 or x.has_dense_rows):
        order, is_dense, between_runs = ChunkOrder.FLAT, True, []
    elif runs_down(x, problem.k, lines):
        order, is_dense, between_runs = ChunkOrder.DEEP, x.has_dense_columns, [x.col]
    else:
        order, is_dense, between_runs = ChunkOrder.WIDE, x.has_dense_rows, [x.row, lines * size]
    alignment = math.gcd(VECTOR_BYTES, commands.alignment(x), *x.batch, *between_runs)
    return FactorLoads(order, width, alignment // size if is_dense else 1, size)


def _tiling(problem: Problem, readings: list[FactorLoads]) -> DotTiling:
    widest = max(x.itemsize for x in readings)
    max_rows, max_cols = _TILES[max(4, widest, accumulator(problem.dtype).itemsize)]
    tile_rows, group_rows = _split(problem.m, max_rows)
    tile_cols, group_cols = _split(problem.n, max_cols)
    groups = THREADS // (group_rows * group_cols)
    steps = -(-CHUNK_BYTES // sum(x.bytes_held for x in readings))
    turn = 1
    if all(x.order is ChunkOrder.DEEP or x.width == 1 for x in readings):
        # Then one load from shared memory brings several steps of a line.
        turn = min(4, VECTOR_BYTES // widest, floor_power_of_two(max(1, steps // groups)))
    chunk = round_up(steps, max(groups * turn, *(x.vector for x in readings)))
    return DotTiling(tile_rows, tile_cols, group_rows, group_cols, turn, chunk)


def _split(width: int, most: int) -> tuple[int, int]:
    """Lines for each thread, and threads, which are a power of two."""
    width = min(width, _WIDEST_PANEL)
    threads = 1 << (-(-width // most) - 1).bit_length()
    return -(-width // threads), threads


def _build(commands: CommandList, problem: Problem) -> None:
    kernel, tiling = kernel_of(commands, problem)
    panels, chunks = kernel.grid.total, -(-problem.k // tiling.chunk)
    # All blocks run at once and end together. One more would run alone, after the others.
    slices = max(1, min(chunks, commands.device.resident_blocks(kernel.source) // panels))

    slice_bytes = bytes_of(kernel.problem.out, problem, problem.m, problem.n)
    sums = commands.place(kernel.problem.out, slices * slice_bytes)
    kernel = kernel._replace(problem=kernel.problem._replace(out=sums))
    add_launch(commands, kernel, panels * slices, DepthSplit(slices, slice_bytes))
    add_finish(commands, problem, sums, slices, slice_bytes)
    commands.notes += [
        f"A block sums a panel of {tiling.panel.rows} by {tiling.panel.cols}, in register tiles "
        f"of {tiling.tile_rows} by {tiling.tile_cols}, {tiling.chunk} terms at a time.",
        *["Both factors are the same memory, which is read once."] * _reads_once(problem),
        f"Slices of the depth: {slices}. A second pass adds them in a fixed order and scales them.",
    ]
