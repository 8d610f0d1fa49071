"""Moves rows of a tall matrix between a user's array and the workspace, one row in each lane."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...jit.records import AT_RUN_TIME
from ...jit.values import F64, Index, Type, Value, minimum
from ...machine.hardware import LINE
from .numbers import Real
from .transfer import load_pieces, store_pieces
from .workspace import Matrix, Workspace


class Access(NamedTuple):
    """What a kernel has compiled in about an array."""

    number: Type
    parts: int
    piece: int  # real numbers that are moved at once from each row; 0 if the columns are dense


class Table(NamedTuple):
    """The rest, which it reads at run time. Strides are in bytes."""

    cols: Any = AT_RUN_TIME
    row: Any = AT_RUN_TIME
    col: Any = AT_RUN_TIME


class Rows(NamedTuple):
    work: Workspace
    access: Access
    table: Table
    address: Value

    def load(self, first: Index, x: Matrix, count: int, first_col: Index = 0) -> None:
        """Each of the first rows of `x` gets as many of ours as there are lanes."""
        code, (number, parts, piece) = self.work.code, self.access
        lanes = self.work.vector.lanes
        for start, i, col in self._places(first, count):
            if piece:
                vectors = load_pieces(code, number.by(piece), self._of_each_lane(start))
            else:
                both = code.load(number.by(lanes * parts), start).to(F64)
                vectors = [both.shuffle(range(part, lanes * parts, parts)) for part in range(parts)]
            for index, vector in enumerate(vectors):
                place = (
                    *x.start_of((i, first_col + col)),
                    index // parts * x.col_step + index % parts,
                )
                x.elements.set(Real(code, vector), *place)

    def store(self, first: Index, x: Matrix, count: int) -> None:
        code, (number, parts, piece) = self.work.code, self.access
        lanes = self.work.vector.lanes
        for start, i, col in self._places(first, count):
            offsets = (k // parts * x.col_step + k % parts for k in range(piece or parts))
            vectors = [x.elements.get(*x.start_of((i, col)), offset).value for offset in offsets]
            if piece:
                store_pieces(code, number, vectors, self._of_each_lane(start))
            else:
                order = [lane + part * lanes for lane in range(lanes) for part in range(parts)]
                code.store(vectors[0].shuffle(order, vectors[-1]).to(number), start)

    def prefetch(self, first: Index, count: int, part: Index) -> None:
        """Asks for a part of the rows that `load` will take. There is one part for each column."""
        (_, row, col), (number, parts, piece) = self.table, self.access
        size = count * self.work.vector.lanes * number.size * parts
        start = self.address + row * first + part * (size if piece else col)
        for offset in range(0, size, LINE):
            self.work.code.prefetch(start + offset, level=2)

    def _of_each_lane(self, start: Value) -> list[Value]:
        start = start.hidden()
        return [start + self.table.row * lane for lane in range(self.work.vector.lanes)]

    def _places(self, first: Index, count: int) -> Iterator[tuple[Value, Index, Index]]:
        """Loops in the order of memory. A row's last piece may overlap the one before."""
        code, (cols, row, col), (_, parts, piece) = self.work.code, self.table, self.access
        top, step = self.address + row * first, row * self.work.vector.lanes
        if not piece:
            for j in code.range(0, cols):
                yield from ((top + step * i + col * j, i, j) for i in self.work.line(0, count))
            return
        for i in code.range(0, count):
            for start in code.range(0, cols, piece // parts):
                j = minimum(start, cols - piece // parts)
                yield top + step * i + col * j, i, j
