"""Plans the passes over a tall matrix. A program serves any length with the same Cut."""

import functools
from typing import NamedTuple

import numpy as np

from ..._core.call import Call, DType
from ..._core.operands import BIAS
from ..jit.values import F64, Type, ceil_div, ceil_power_of_two
from ..kernels.linalg.rows import Access
from ..kernels.linalg.tall import Expand, scratch_bytes
from ..kernels.linalg.transfer import MAX_PIECE
from ..machine import Machine
from ..schedule.assembly import Image, Step, Work
from ..schedule.division import LONGEST_TASK_CYCLES, useful_threads
from .request import Request


class Cut(NamedTuple):
    """How a matrix's rows are shared out. It sets the bits, so the threads have no say."""

    lanes: int
    height: int  # the rows that a lane takes at once
    tasks: int
    max_blocks: int  # of a task

    @classmethod
    def of(cls, machine: Machine, rows: int, cols: int, is_complex: bool) -> "Cut":
        family, tuned = machine.family, machine.tuned.tall
        lanes = family.vector_bytes // F64.size
        height = family.registers // 4 >> is_complex  # two reflectors and a column stay in them
        # Each block adds rounding to a triangle, and each triangle adds rows to the next pass.
        blocks = max(tuned.max_blocks, tuned.min_shrinking * cols // height)
        blocks = min(
            blocks, max(3 * LONGEST_TASK_CYCLES // (height * cols * cols), 8 * cols // height)
        )
        tasks = ceil_power_of_two(ceil_div(rows, blocks * height * lanes))
        return cls(lanes, height, tasks, blocks)

    @property
    def block_rows(self) -> int:
        return self.lanes * self.height


def image_for(call: Call, request: Request) -> Image:
    """The call's inputs are the kernel's `a`, `b` and `c`, and its Tables."""
    _, kind, fields, cut, cols = call.spec
    machine, parts = request.machine, fields[0][0].parts
    kernel = kind(machine.family, cut.height, *fields)
    is_remade = isinstance(kernel, Expand) and not kernel.has_reflectors
    blocks = cut.max_blocks if is_remade else 1
    cycles = cut.tasks * cut.max_blocks * cut.height * cols * (cols + 8) * parts**2 / 2
    work = Work(
        [Step(kernel, cut.tasks, ())],
        threads=useful_threads(machine, cycles, min(request.threads, cut.tasks)),
        private_bytes=scratch_bytes(machine.family, parts, cut.height, cols, blocks),
        cycles=cycles,
    )
    assert call.out
    return Image(call.out, work, sources=(0, 1, 2, BIAS, 3, 4))


def access_of(x: np.ndarray, lanes: int) -> Access:
    size, (row, col) = x.itemsize, x.strides
    return _access(
        x.dtype, 0 if row == size else min(x.shape[1], MAX_PIECE) if col == size else 1, lanes
    )


@functools.cache
def _access(dtype: DType, neighbours: int, lanes: int) -> Access:
    parts = 2 if dtype.kind == "c" else 1
    piece = neighbours and 1 << (neighbours * parts).bit_length() - 1
    return Access(
        Type(dtype.kind != "i", 8 * dtype.itemsize // parts), parts, min(piece, MAX_PIECE, lanes)
    )
