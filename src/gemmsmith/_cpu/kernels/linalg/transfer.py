"""Moves one matrix for each lane between a user's array and the workspace.

A few neighbouring numbers are read from each matrix, and transposed in registers.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...jit.builder import Builder
from ...jit.values import F64, I64, Index, Type, Value, concatenate, select, times
from ...machine.hardware import LINE
from ...machine.tuned import KERNELS
from ..transpose import transposed
from .numbers import Real
from .workspace import Matrix, Workspace

MAX_PIECE = 4  # numbers; longer pieces take more shuffles than they save loads


class Stored(NamedTuple):
    """One matrix of a stack, in memory. Strides are in bytes."""

    number: Type
    parts: int
    rows: int
    cols: int
    row: int
    col: int

    @property
    def T(self) -> "Stored":
        return self._replace(rows=self.cols, cols=self.rows, row=self.col, col=self.row)

    @property
    def size(self) -> int:
        return self.rows * self.cols * self.parts * self.number.size

    @property
    def is_by_columns(self) -> bool:
        return self.row == self.number.size * self.parts != self.col


class Lanes:
    """The address of each lane's matrix."""

    def __init__(self, work: Workspace, addresses: Value) -> None:
        self._code, self._table = work.code, work.take_scratch(1)
        self._count = addresses.type.lanes
        work.code.store(addresses, self._table)

    def prefetch_after(self, stored: Stored) -> None:
        """A group is read in one burst and then worked on, so the hardware's prefetcher stops."""
        size = stored.size * self._count
        if size <= KERNELS.max_prefetched_group:
            start = self._code.load(I64, self._table) + max(size, KERNELS.group_lookahead)
            for offset in range(0, size, LINE):
                self._code.prefetch(start + offset, level=2)

    def moved(self, offset: Index) -> list[Value]:
        entries = (self._table + lane * I64.size for lane in range(self._count))
        return [self._code.load(I64, entry) + offset for entry in entries]


def gather(work: Workspace, stored: Stored, lanes: Lanes) -> Matrix:
    if stored.is_by_columns:
        return gather(work, stored.T, lanes).T
    matrix = work.matrix(stored.rows, stored.cols)
    for row in work.range(0, stored.rows) if stored.parts < work.parts else ():
        for col in work.line(0, stored.cols):
            matrix[row, col] = work.number(0)
    spread = work.parts // stored.parts
    for offset, first, length in _pieces(work, stored, matrix.row_step // spread):
        vectors = load_pieces(work.code, stored.number.by(length), lanes.moved(offset))
        for i, vector in enumerate(vectors):
            matrix.elements.set(Real(work.code, vector), first * spread, i * spread)
    return matrix


def scatter(
    work: Workspace, matrix: Matrix, stored: Stored, lanes: Lanes, is_kept: Value | None = None
) -> None:
    """Lanes that are `is_kept` keep what their memory holds."""
    if stored.is_by_columns:
        return scatter(work, matrix.T, stored.T, lanes, is_kept)
    matrix = _row_major(work, matrix)
    for offset, first, length in _pieces(work, stored, matrix.row_step):
        vectors = [matrix.elements.get(first, i).value for i in range(length)]
        addresses = lanes.moved(offset)
        if is_kept is not None:
            old = load_pieces(work.code, F64.by(length), addresses)
            vectors = [select(is_kept, *pair) for pair in zip(old, vectors, strict=True)]
        store_pieces(work.code, F64, vectors, addresses)
    return None


def load_pieces(code: Builder, piece: Type, addresses: list[Value]) -> list[Value]:
    """One vector for each number of a piece. Each lane has an address."""
    pieces, length = [code.load(piece, x) for x in addresses], piece.lanes
    return _transposed([concatenate(pieces[i::length]).to(F64) for i in range(length)])


def store_pieces(code: Builder, number: Type, vectors: list[Value], addresses: list[Value]) -> None:
    joined, length = [x.to(number) for x in _transposed(vectors)], len(vectors)
    for lane, address in enumerate(addresses):
        start = lane - lane % length
        code.store(joined[lane % length].shuffle(range(start, start + length)), address)


def _transposed(vectors: list[Value]) -> list[Value]:
    return transposed(vectors, F64.size) if len(vectors) > 1 else vectors


def _row_major(work: Workspace, x: Matrix) -> Matrix:
    if (x.cols == 1 or x.col_step == x.parts) and not (x.is_conjugated and x.parts > 1):
        return x
    copy = work.matrix(x.rows, x.cols, is_real=x.parts == 1)
    for i in work.range(0, x.rows):
        for j in work.line(0, x.cols):
            copy[i, j] = x[i, j]
    return copy


def _pieces(work: Workspace, x: Stored, row_step: int) -> Iterator[tuple[Index, Index, int]]:
    """Loops over runs of real numbers: their offset in memory, their place in the matrix, and
    their length."""
    size, width = x.number.size, x.cols * x.parts
    longest = min(MAX_PIECE, work.vector.lanes)
    if x.cols > 1 and x.col != size * x.parts:
        for i in work.range(0, x.rows):
            for j in work.range(0, x.cols):
                yield times(i, x.row) + times(j, x.col), i * row_step + j * x.parts, x.parts
        return
    is_dense = x.row == width * size and row_step == width
    lines, length = (1, x.rows * width) if is_dense else (x.rows, width)
    for line in work.range(0, lines):
        offset, first = times(line, x.row), line * row_step
        for piece in work.range(0, length // longest):
            yield offset + piece * longest * size, first + piece * longest, longest
        done = length - length % longest
        for rest in (2, 1):
            if length - done >= rest:
                yield offset + done * size, first + done, rest
                done += rest
