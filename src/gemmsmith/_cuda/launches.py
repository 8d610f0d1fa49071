"""Launches of gemmsmith's own kernels."""

import ctypes
import math
from typing import NamedTuple

import numpy as np

from .._core.operands import SLOT_NAMES
from .._core.problem import Operand, Problem
from . import driver
from .arguments import STREAM, Base, PointerTo, packed, scalar_arguments
from .binding import address_of
from .commands import CommandList, OnFailure, accumulator, round_up
from .compiler import Source
from .driver import THREADS
from .parameters import DepthSplit, Frame, Geometry, Grid, OperandLayout, Scalar, values_of

VECTOR_BYTES = 16  # the widest load
_MAX_BLOCKS = 2**31 - 1
# Up to here a kernel numbers its pieces in 32 bits, and divides by multiplying.
_MAX_NARROW_PIECES = 2**31 - 1


class Piece(NamedTuple):
    """The part of the result that a kernel gives one number: a block's tile, or a thread's pack."""

    rows: int
    cols: int
    stack: tuple[int, ...] = ()  # its extent along each axis, fastest first; otherwise one matrix


class BoundKernel(NamedTuple):
    source: Source
    problem: Problem
    grid: Grid


def sizes_of(problem: Problem) -> tuple[int, ...]:
    """Along a kernel's axes: columns, rows, and then the stack, fastest first."""
    return problem.n, problem.m, *reversed(problem.batch)


def steps_of(operand: Operand) -> tuple[int, ...]:
    return operand.col, operand.row, *reversed(operand.batch)


def kernel_for(
    name: str, problem: Problem, piece: Piece, generated: str = "", /, **constants: int
) -> BoundKernel:
    """Sizes and strides are not compiled in, so one source serves many problems."""
    grid = _grid(problem, piece)
    roles = list(zip(SLOT_NAMES, problem.operands, strict=True))
    types = (
        *((f"Type{role.title()}", x.dtype if x else problem.dtype) for role, x in roles),
        ("Value", problem.dtype),
        ("Sum", accumulator(problem.dtype)),
        ("Count", np.dtype(np.uint32 if grid.total <= _MAX_NARROW_PIECES else np.uint64)),
    )
    defined = {
        "THREADS": THREADS,
        "AXES": len(grid.counts),
        "ACTIVATION": problem.activation,
        "FILL": 0,
        **{f"HAS_{role.upper()}": x is not None for role, x in roles},
        **constants,
    }
    return BoundKernel(Source(name, types, tuple(defined.items()), generated), problem, grid)


def add_launch(
    commands: CommandList, kernel: BoundKernel, blocks: int, split: DepthSplit | None = None
) -> None:
    problem = kernel.problem
    if blocks > _MAX_BLOCKS:
        elements = problem.count * problem.m * problem.n
        raise ValueError(f"a result of {elements} elements is too big for one launch")

    def layout(x: Operand | None) -> OperandLayout:
        steps = steps_of(x) if x else ()
        return OperandLayout(
            bool(x and x.is_conjugated), _per_axis(steps, len(kernel.grid.counts), 0)
        )

    layouts = problem.operands.map(layout)
    geometry = Geometry(problem.k, layouts, kernel.grid, split or DepthSplit())
    fixed = ctypes.create_string_buffer(packed(list(values_of(geometry))))
    commands.owned.append(fixed)
    scalars = scalar_arguments(Base.ALPHA, problem.alpha), scalar_arguments(Base.BETA, problem.beta)
    alpha, beta = (Scalar(x.real, x.imag, x.whole) for x in scalars)
    frame = Frame(problem.operands.map(commands.address), alpha, beta)
    arguments = (
        commands.device.kernel(kernel.source), blocks, 1, 1, kernel.source.threads, 1, 1, 0, STREAM,
        PointerTo([PointerTo(list(values_of(frame))), address_of(fixed)]), 0,
    )  # fmt: skip
    commands.add_call(driver.api().cuLaunchKernel, arguments, OnFailure(driver.check))


def _grid(problem: Problem, piece: Piece) -> Grid:
    # An even number of axes halves the kernels to compile.
    axes = round_up(2 + len(problem.batch), 2)
    sizes = _per_axis(sizes_of(problem), axes, 1)
    extents = _per_axis((piece.cols, piece.rows, *piece.stack), axes, 1)
    counts = [-(-size // extent) for size, extent in zip(sizes, extents, strict=True)]
    # Granlund and Montgomery: x // count is (x + (x * multiplier >> 32)) >> shift.
    shifts = [(count - 1).bit_length() for count in counts]
    multipliers = [
        (2**shift - count) * 2**32 // count + 1 for count, shift in zip(counts, shifts, strict=True)
    ]
    return Grid(math.prod(counts), sizes, counts, multipliers, shifts)


def _per_axis(values: tuple[int, ...], axes: int, filler: int) -> list[int]:
    return [*values, *[filler] * (axes - len(values))]
