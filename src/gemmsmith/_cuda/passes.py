"""Passes over a result by gemmsmith's own kernels: sums, copies and a product's last step."""

import math

from .._core.axes import simplify_sum
from .._core.call import Activation, Scale
from .._core.operands import SLOT_NAMES
from .._core.problem import NO_OPERANDS, Operand, Problem
from . import costs, estimates
from .commands import CommandList, floor_power_of_two, round_up, runs_down
from .driver import THREADS
from .launches import VECTOR_BYTES, BoundKernel, Piece, add_launch, kernel_for
from .parameters import DepthSplit

_SMALL_TILE, _LARGE_TILE = 32, 64
# With thinner matrices most of a tile would be idle, and the caches absorb the strides.
_THINNEST_TILED = 8
# Below this many elements, wide loads save less than a second launch for a ragged end costs.
_MIN_SPLIT = 1 << 20
_MAX_SLICE_LANES = 32


def add_sum(commands: CommandList, problem: Problem) -> str:
    """Launches a problem that has no `b`, and says how."""
    problem = simplify_sum(problem)
    if _is_tiled(problem):
        kernel = by_tiles(problem)
        add_launch(commands, kernel, kernel.grid.total)
        return f"Inputs are transposed in shared memory, in squares of {_tile(problem)}."
    vector = _vector(commands, problem)
    ragged = problem.n % vector
    if ragged and problem.count * problem.m * problem.n < _MIN_SPLIT:
        vector, ragged = math.gcd(vector, ragged), 0
    whole = problem.n - ragged
    _add_in_order(commands, problem._replace(n=whole), vector)
    if ragged:
        ends = problem.operands.map(lambda x: x and commands.shifted(x, whole * x.col))
        _add_in_order(commands, problem.with_operands(ends, n=ragged), 1)
    return f"Elements in each load: {vector}."


def sum_seconds(problem: Problem) -> float:
    problem = simplify_sum(problem)
    m, n, moved = problem.m, problem.n, costs.moved_bytes(problem)
    if _is_tiled(problem):
        tile = _tile(problem)
        idle = round_up(m, tile) * round_up(n, tile) / (m * n)
        return costs.pass_seconds(moved * max(estimates.TILED_BYTE_COST, idle / 2))
    operands = [x for x in problem.operands if x]
    is_scattered = any(x.col and not x.has_dense_rows for x in operands)
    elements = problem.count * m * n * len(operands)
    return costs.pass_seconds(
        max(moved, is_scattered * elements * estimates.SCATTERED_ELEMENT_BYTES)
    )


def add_copy(
    commands: CommandList,
    model: Problem,
    source: Operand | None,
    target: Operand,
    weights: Operand | None = None,
) -> None:
    """Stores `source`, or else zeros, as `target`, by way of the model's dtype and at its sizes."""
    operands = NO_OPERANDS._replace(a=source, weights=weights, out=target)
    add_sum(commands, model.with_operands(operands, alpha=Scale.ONE, activation=Activation.NONE))


def add_one(commands: CommandList, problem: Problem) -> None:
    """Stores a one in `out`, which is a single element."""
    add_launch(commands, in_order(problem, 1, FILL=1), 1)


def add_finish(
    commands: CommandList, problem: Problem, sums: Operand, slices: int = 1, slice_bytes: int = 0
) -> None:
    """Completes a product whose bare sums lie in scratch memory, perhaps in several slices."""
    problem = problem._replace(a=sums, b=None, weights=None)
    if runs_down(problem.out, problem.m, problem.n):
        problem = problem.T
    kernel = kernel_for("finish", problem, Piece(1, 1))
    lanes = min(_MAX_SLICE_LANES, floor_power_of_two(slices))
    blocks = -(-kernel.grid.total * lanes // THREADS)
    add_launch(commands, kernel, blocks, DepthSplit(slices, slice_bytes, lanes))


def in_order(problem: Problem, vector: int, **constants: int) -> BoundKernel:
    """`vector` neighbours in a row are loaded at once. It must divide the number of columns."""
    roles = zip(SLOT_NAMES, problem.operands, strict=True)
    return kernel_for(
        "in_order",
        problem,
        Piece(1, vector),
        EACH=_packs_each(problem, vector),
        IS_ONE_ROW=problem.count * problem.m == 1,
        VECTOR=vector,
        **{f"{role.upper()}_VECTOR": vector if x and x.col else 1 for role, x in roles},
        **constants,
    )


def by_tiles(problem: Problem) -> BoundKernel:
    tile = _tile(problem)
    crossed = {"A_IS_CROSSED": _is_crossed(problem.a), "C_IS_CROSSED": _is_crossed(problem.c)}
    return kernel_for("by_tiles", problem, Piece(tile, tile), TILE=tile, **crossed)


def _add_in_order(commands: CommandList, problem: Problem, vector: int) -> None:
    kernel = in_order(problem, vector)
    add_launch(commands, kernel, -(-kernel.grid.total // (THREADS * _packs_each(problem, vector))))


def _is_tiled(problem: Problem) -> bool:
    is_crossed = _is_crossed(problem.a) or _is_crossed(problem.c)
    return is_crossed and min(problem.m, problem.n) >= _THINNEST_TILED


def _is_crossed(operand: Operand | None) -> bool:
    """Whether it runs down the columns, while `out` runs along the rows."""
    return bool(operand and operand.has_dense_columns and operand.col)


def _widest(problem: Problem) -> int:
    return max(x.dtype.itemsize for x in problem.operands if x)


def _tile(problem: Problem) -> int:
    """Narrow types need the larger one to fill cache lines, and to repay finding the tile."""
    is_large = _widest(problem) <= 4 and min(problem.m, problem.n) >= _LARGE_TILE
    return _LARGE_TILE if is_large else _SMALL_TILE


def _packs_each(problem: Problem, vector: int) -> int:
    """A thread keeps 32 bytes of each input in flight, if eight loads are enough for that."""
    return min(8, 2 * VECTOR_BYTES // (vector * _widest(problem)))


def _vector(commands: CommandList, problem: Problem) -> int:
    """The most neighbours in a row that every operand allows in one aligned load or store."""
    # Eight keeps the registers of a byte's sums, which are 32 bits wide, within bounds.
    vector = min(8, VECTOR_BYTES // _widest(problem), floor_power_of_two(problem.n))
    for x in filter(None, problem.operands):
        if x.has_dense_rows:
            alignment = math.gcd(commands.alignment(x), x.row, *x.batch)
            vector = min(vector, alignment // x.dtype.itemsize)
        elif x.col:  # whereas one element serves a whole row
            return 1
    return vector
