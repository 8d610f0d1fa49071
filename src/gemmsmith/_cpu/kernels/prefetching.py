"""Asks for what a register tile will need later."""

from typing import NamedTuple

from ..jit.builder import Variable
from ..jit.values import ceil_div
from ..machine.hardware import LINE
from ..machine.tuned import KERNELS
from .abi import Steps
from .memory import Matrix


class Ahead(NamedTuple):
    """Where to look in a factor whose rows follow one another along k. Zeros for nowhere."""

    rows: int = 0
    bytes: int = 0  # along the row


class Prefetch(NamedTuple):
    a: Ahead = Ahead()
    b: Ahead = Ahead()
    results: bool = False
    later_results: int = 0  # those of the tile this many rows below
    next_rows: int = 0  # of a; each tile of a row of tiles takes this many of them
    stack: int = 0  # how far ahead in a stack, in bytes; needs sizes and strides compiled in
    # Of the stored block of b that follows, the bytes that each tile asks for with each term.
    next_block: int = 0


def prefetch_block(matrix: Matrix, rows: int, cols: int, level: int = 2) -> None:
    """Each line of it once. A matrix that is dense in neither direction is left alone."""
    if not matrix.has_dense_rows:
        if matrix.T.has_dense_rows:
            prefetch_block(matrix.T, cols, rows, level)
        return
    is_known = isinstance(matrix.row, int) and matrix.row != 0
    rows_a_line = max(1, LINE // abs(matrix.row)) if is_known else 1  # type: ignore[arg-type]
    for i in range(0, rows, rows_a_line):
        for offset in range(0, cols * matrix.format.size, LINE):
            matrix.code.prefetch(matrix.at(i).address + offset, level)


class StackCursors:
    """Each tile of an item fetches its share of a later item, in storage order."""

    def __init__(self, stacks: list[tuple[Matrix, Steps]], tiles: int, ahead: int) -> None:
        self._cursors: list[tuple[Matrix, Variable, int]] = [
            (x, x.code.variable(x.address + max(ahead, steps.batch)), lines)
            for x, steps in stacks
            if 0 < (lines := ceil_div(steps.batch, tiles * LINE)) <= KERNELS.max_prefetched_lines
        ]

    def advance(self) -> None:
        for matrix, cursor, lines in self._cursors:
            for line in range(lines):
                matrix.code.prefetch(cursor.value + line * LINE, level=2)
            cursor.value += lines * LINE
