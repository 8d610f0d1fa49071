"""What an algorithm offers the planner, and the launches that a call then repeats."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._core.call import DType
from .._core.dtypes import kind_of
from .._core.operands import OUT
from .._core.problem import Operand, Problem
from .driver import Device

# Tensor cores need no more than this, and telling larger alignments apart would multiply plans.
FULL_ALIGNMENT = 16
# A call's addresses are its operands' by slot, then a null, then those of its scratch buffers.
NULL = OUT + 1
_SCRATCH_ALIGNMENT = 256

# Takes the addresses, alpha, beta and the stream.
Step = Callable[[list[int], complex, complex, int], None]


class Request(NamedTuple):
    device: Device
    alignments: tuple[int, ...]  # of each slot's address, up to FULL_ALIGNMENT
    tf32: bool


class Draft:
    """A program as it is being put together. It loads kernels, so the device must be current."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.steps: list[Step] = []
        self.notes: list[str] = []
        self.offsets: list[int] = []
        self.scratch_bytes = 0

    def reserve(self, size: int) -> int:
        """Returns the slot of a new scratch buffer."""
        self.offsets.append(self.scratch_bytes)
        self.scratch_bytes += round_up(size, _SCRATCH_ALIGNMENT)
        return NULL + len(self.offsets)

    def place(self, operand: Operand, problem: Problem, rows: int, cols: int) -> Operand:
        """Gives scratch memory to an operand that has only a layout."""
        size = problem.span(operand, rows, cols)[1]
        return operand._replace(slot=self.reserve(size))


class Candidate(NamedTuple):
    """One way to run a problem. No kernel is compiled until `build` is called."""

    name: str
    is_preferred: bool  # over the candidates that follow it
    reason: str
    build: Callable[[Draft], None]
    # The roles whose operands may be in use while `out` is written.
    late_readers: Sequence[int]
    # Those among them that may nevertheless be `out` itself, element for element.
    in_place: Sequence[int]


def accumulator(dtype: DType) -> DType:
    if dtype.kind in "iu":
        return np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)
    return np.dtype(np.float32) if kind_of(dtype) == "f" and dtype.itemsize == 2 else dtype


def by_columns(dtype: DType, batch: Sequence[int], rows: int, cols: int) -> Operand:
    """The layout of a dense stack of column-major matrices, which has no memory yet."""
    size = dtype.itemsize
    steps = (size * rows * cols * math.prod(batch[axis + 1 :]) for axis in range(len(batch)))
    batch_steps = tuple(step * (count > 1) for step, count in zip(steps, batch, strict=True))
    return Operand(NULL, dtype, batch_steps, size, size * rows)


def like_out(dtype: DType, problem: Problem) -> Operand:
    """A dense layout whose matrices are in `out`'s storage order."""
    if runs_down(problem.out, problem.m, problem.n):
        return by_columns(dtype, problem.batch, problem.m, problem.n)
    return by_columns(dtype, problem.batch, problem.n, problem.m).T


def runs_down(operand: Operand, rows: int, cols: int) -> bool:
    """Whether neighbours in a column are closer in memory than neighbours in a row."""
    return cols == 1 or (rows > 1 and 0 < abs(operand.row) < (abs(operand.col) or math.inf))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
