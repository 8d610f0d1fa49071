"""`alpha * a + beta * c + bias`, transposing tile by tile the inputs that need it."""

from typing import Any, NamedTuple

from ..._core.operands import OUT, A, Operands
from ..jit.builder import Builder
from ..jit.values import Index, Value, minimum, round_up, select, times
from ..machine.families import Family
from ..machine.hardware import LINE
from ..machine.tuned import KERNELS
from .abi import Box, Traits
from .formula import Formula
from .memory import MAX_INTERLEAVED, Matrix, Span, picked, spans
from .offsets import Cursor
from .task import Task
from .transpose import rows_of, transposed


class Sum(NamedTuple):
    family: Family
    formula: Formula
    known: Box
    lanes: int
    transposed: tuple[int, ...] = ()  # roles that are read down their columns
    tile: tuple[int, int] | None = None  # without one, a single role is transposed in registers
    is_paired: bool = False  # reads each tile and its mirror image before it writes either
    streams: bool = False
    aligns: bool = False  # starts each row with a short store, so that no later one is split
    goes_down: bool = False  # takes the tiles column by column
    prefetches: bool = False
    ahead: int = 0  # columns; each row of a tile asks for its share of the tile that far on
    strip: int = 0  # in place of tiles: columns that are read from top to bottom together

    @property
    def traits(self) -> Traits:
        return Traits(is_lower=self.is_paired, swaps_transpose=self.is_paired)

    @property
    def buffer_row(self) -> int:
        """An odd number of lines, so that a column of the buffer meets every cache set."""
        assert self.tile
        size = max(x.format.size for x in self.formula.operands._replace(bias=None, out=None) if x)
        return (
            round_up(round_up(self.tile[1] + 2 * LINE * self.streams, self.lanes) * size, LINE)
            | LINE
        )

    @property
    def scratch_bytes(self) -> int:
        if not self.tile:
            return 0
        return self.tile[0] * self.buffer_row * len(self.transposed) * (1 + self.is_paired)

    def generate(self, code: Builder) -> None:
        _Generator(code, self).generate()


def widest_lanes(family: Family, formula: Formula) -> int:
    """The most elements for which no operand or sum takes more than one vector."""
    size = max(formula.accumulator.size, *(x.format.size for x in formula.operands if x))
    return max(1, family.vector_bytes // size)


Matrices = Operands[Matrix]


class _Later(NamedTuple):
    """A tile to ask for, and which row of the present one does the asking."""

    tile: Matrices
    row: Index


def _at(operands: Matrices, i: Index, j: Index = 0) -> Matrices:
    return operands.map(lambda x: x.at(i, j))


class _Generator:
    def __init__(self, code: Builder, spec: Sum) -> None:
        self.code, self.spec = code, spec
        self.task = Task(code, spec.family, spec.formula, spec.known)
        self.box, self.finisher = self.task.box, self.task.finisher
        self.run = max(spec.lanes, LINE // spec.formula.out.size)  # elements streamed together

    def generate(self) -> None:
        code, spec, geometry = self.code, self.spec, self.box.geometry
        for operands, _ in self.task.items():
            if self._is_interleaved(operands):
                self._by_interleaving(operands)
            elif spec.strip:
                self._by_columns(operands, spec.strip)
            elif spec.tile and spec.streams and not spec.is_paired:
                self._by_whole_lines(operands, *spec.tile)
            elif spec.tile:
                self._by_tiles(operands, *spec.tile)
            elif spec.transposed:
                self._by_strips(operands, *spec.transposed)
            else:
                self._by_rows(operands, *self._joined(operands, geometry.m, geometry.n))
        if spec.streams:
            code.fence()

    def _joined(self, operands: Matrices, m: Index, n: Index) -> tuple[Index, Index]:
        """One long row, if each row starts where the last one ends."""
        present: list[Any] = [
            x for x, used in zip(operands, self.spec.formula.operands, strict=True) if used
        ]
        if m == 1 or any(x.has_tables for x in present):
            return m, n
        if isinstance(n, int):
            return (1, m * n) if all(x.row == times(n, x.col) for x in present) else (m, n)
        gaps = self.code.integer(0)
        for x in present:
            gaps |= self.code.integer(x.row) - n * x.col
        return select(gaps.equals(0), 1, m), select(gaps.equals(0), m * n, n)

    def _is_interleaved(self, operands: Matrices) -> bool:
        """Whether out's rows are very short and follow one another, while some input's do not."""
        out, (_, m, n, _) = operands.out, self.box.geometry.sizes
        half_a_vector = self.spec.family.vector_bytes // 2
        if not isinstance(n, int) or not 1 < n <= MAX_INTERLEAVED or self.spec.is_paired:
            return False
        is_compact = out.has_dense_rows and out.row == n * out.format.size < half_a_vector
        has_tables = any(x.has_tables for x in operands)
        return is_compact and not has_tables and self._joined(operands, m, n)[1] == n

    def _by_interleaving(self, operands: Matrices) -> None:
        """Adds down the columns, and shuffles the sums into whole vectors of out."""
        m, n, parts = self.box.geometry.m, self.box.geometry.n, operands.out.format.parts
        widest, done = widest_lanes(self.spec.family, self.spec.formula), 0
        for lanes in dict.fromkeys((widest, max(widest // 4, 1), 1)):
            start, done, span = done, m - m % lanes, Span.whole(lanes)
            for i in self.code.range(start, done, lanes):
                columns = [_at(operands, i, j).map(lambda x: x.T) for j in range(n)]
                sums = [self._vector(column, span) for column in columns]
                for first in range(0, n * lanes, lanes):
                    order = (x % n * lanes + x // n for x in range(first, first + lanes))
                    operands.out.at(i, first).store(picked(sums, order, parts), span)

    def _by_strips(self, operands: Matrices, role: int) -> None:
        m, n = self.box.geometry.m, self.box.geometry.n
        for j, span in spans(self.code, n, self.spec.lanes):
            strip = _at(operands, 0, j)
            for i, raw in rows_of(strip[role], m, span):
                row = _at(strip, i)
                row.out.store(self._vector(row, span, {role: raw}), span)

    def _by_tiles(self, operands: Matrices, height: int, width: int) -> None:
        code, box = self.code, self.box
        m, n = box.geometry.m, box.geometry.n
        for i in code.range(0, m, height):
            last = minimum(n, i + box.diagonal + 1) if self.spec.is_paired else n
            for j in code.range(0, last, width):
                rows, cols = minimum(m - i, height), minimum(n - j, width)
                tile = self._transposed(_at(operands, i, j), rows, cols, 0)
                if self.spec.is_paired:
                    with code.when(i + box.diagonal > j):
                        image = _at(operands, j - box.diagonal, i + box.diagonal)
                        self._by_rows(self._transposed(image, cols, rows, 1), cols, rows)
                later = self._later(operands, i, j)
                for row in code.range(0, rows):
                    self._row(_at(tile, row), cols, _Later(later, row))

    def _later(self, operands: Matrices, i: Index, j: Index) -> Matrices:
        """The place to ask for, which may lie in the next row of tiles."""
        if not self.spec.ahead:
            return operands
        assert self.spec.tile
        left, n = self.code.integer(j + self.spec.ahead), self.box.geometry.n
        return _at(
            operands, i + select(left < n, 0, self.spec.tile[0]), select(left < n, left, left - n)
        )

    def _prefetch_later(self, later: _Later, j: Index) -> None:
        """The tile before has brought each run's first line, if the two share it."""
        spec = self.spec
        assert spec.tile
        height, width = spec.tile
        position = later.row * width + j
        for role, x in enumerate(later.tile):
            if role in spec.transposed:
                line = x.at(position % height, position // height)
                self.code.prefetch(line.address + (LINE - 1), level=2)
            elif self._is_read_along_rows(role, x):
                self.code.prefetch(x.at(later.row, j).address, level=2)

    def _is_read_along_rows(self, role: int, x: Matrix) -> bool:
        spec = self.spec
        is_read = not spec.streams if role == OUT else role not in spec.transposed
        return bool(spec.formula.operands[role]) and is_read and x.has_dense_rows

    def _by_whole_lines(self, operands: Matrices, height: int, width: int) -> None:
        """Tiles whose sides move, row by row, to where out's cache lines begin."""
        code, m, n, out = self.code, self.box.geometry.m, self.box.geometry.n, operands.out
        assert not isinstance(out.row, Cursor)
        is_uniform = (code.integer(out.row) & self.run * out.format.size - 1).equals(0)
        least = select(is_uniform, self._head(out), 0)
        most = select(is_uniform, least, self.run - 1)

        def side(j: Index, shift: Index) -> Index:
            return select(code.integer(j) > 0, minimum(j + shift, n), 0)

        def tile(i: Index, j: Index) -> None:
            rows, left = minimum(m - i, height), side(j, least)
            cols = minimum(most + (j + width), n) - left
            copy = self._transposed(_at(operands, i, left), rows, cols, 0)
            later = self._later(operands, i, j)
            for row in code.range(0, rows):
                head = self._head(out.at(i + row))
                start = side(j, head)
                self._row(
                    _at(copy, row, start - left),
                    minimum(head + (j + width), n) - start,
                    _Later(later, row),
                )

        if self.spec.goes_down:
            for j in code.range(0, n, width):
                for i in code.range(0, m, height):
                    tile(i, j)
        else:
            for i in code.range(0, m, height):
                for j in code.range(0, n, width):
                    tile(i, j)

    def _by_columns(self, operands: Matrices, width: int) -> None:
        """Adds down the columns, and transposes only the result, whose rows are aligned alike."""
        code, lanes, out = self.code, self.spec.lanes, operands.out
        m, n = self.box.geometry.m, self.box.geometry.n
        is_aligned = (out.address & out.format.size - 1).equals(0)
        left = select(is_aligned, minimum(n, self._head(out)), n)
        right, bottom = n - (n - left) % self.run, m - m % lanes
        for strip in code.range(left, right, width):
            for i in code.range(0, bottom, lanes):
                for j in code.range(strip, minimum(strip + width, right), lanes):
                    columns = [
                        _at(operands, i, j + lane).map(lambda x: x.T) for lane in range(lanes)
                    ]
                    for x in (column[role] for column in columns for role in self.spec.transposed):
                        code.prefetch(x.address + KERNELS.downward_ahead, level=2)
                    sums = [self._vector(column, Span.whole(lanes)) for column in columns]
                    for row, raw in enumerate(transposed(sums, out.format.size)):
                        code.stream(raw, out.at(i + row, j).address)
        for i in code.range(0, m):
            self._stored(_at(operands, i), 0, left)
            self._stored(_at(operands, i), select(code.integer(i) < bottom, right, left), n)

    def _transposed(self, tile: Matrices, rows: Index, cols: Index, side: int) -> Matrices:
        """The same tile, with a row-major copy in place of each transposed operand."""
        spec = self.spec
        assert spec.tile
        for place, role in enumerate(spec.transposed, side * len(spec.transposed)):
            source = tile[role]
            address = self.code.scratch + place * spec.tile[0] * spec.buffer_row
            copy = source._replace(address=address, row=spec.buffer_row, col=source.format.size)
            tile = tile.replaced(role, copy)
            lanes = max(1, spec.family.vector_bytes // max(source.format.size, 4))
            lanes = min(lanes, spec.lanes)
            ahead = None
            if spec.prefetches:
                ahead = (
                    (KERNELS.downward_ahead // source.format.size, 0)
                    if spec.goes_down
                    else (0, lanes)
                )
            for j, span in spans(self.code, cols, lanes):
                for i, raw in rows_of(source.at(0, j), rows, span, whole_lines=True, ahead=ahead):
                    copy.at(i, j).store(raw, Span.whole(lanes))
        return tile

    def _by_rows(self, operands: Matrices, m: Index, n: Index) -> None:
        for i in self.code.range(0, m):
            self._row(_at(operands, i), n)

    def _row(self, row: Matrices, n: Index, later: _Later | None = None) -> None:
        code, lanes = self.code, self.spec.lanes
        done: Index = 0
        if self.spec.streams:
            out = row.out
            is_aligned = (out.address & out.format.size - 1).equals(0)
            head = select(is_aligned, minimum(n, self._head(out)), n)
            self._stored(row, 0, head)
            done = n - (n - head) % self.run
            for j in code.range(head, done, lanes):
                place = _at(row, 0, j)
                self._prefetch(place, later, j - head)
                code.stream(self._vector(place, Span.whole(lanes)), place.out.address)
        elif self.spec.aligns:
            done = minimum(n, self._head(row.out))
            self._stored(row, 0, done)
        self._stored(row, done, n, later)

    def _head(self, out: Matrix) -> Value:
        """How many elements come before the first place where a run can be streamed."""
        return (-out.address & self.run * out.format.size - 1) // out.format.size

    def _stored(
        self, row: Matrices, start: Index, stop: Index, later: _Later | None = None
    ) -> None:
        for j, span in spans(self.code, stop, self.spec.lanes, start):
            place = _at(row, 0, j)
            self._prefetch(place, later, j)
            present = (x for x, used in zip(place, self.spec.formula.operands, strict=True) if used)
            if any(x.visits_every_lane(span) for x in present):
                # A short row, such as a pixel's colours, must not cost as much as a whole vector.
                for lane in self.code.range(0, span.used):
                    element, one = _at(place, 0, lane), Span.whole(1)
                    element.out.store(self._vector(element, one), one)
            else:
                place.out.store(self._vector(place, span), span)

    def _prefetch(self, place: Matrices, later: _Later | None, j: Index) -> None:
        """A tile's rows are too short for the hardware to get ahead by itself."""
        if later and self.spec.ahead:
            self._prefetch_later(later, j)
        for role, x in enumerate(place if self.spec.prefetches else ()):
            if self._is_read_along_rows(role, x):
                self.code.prefetch(x.at(2).address, level=2)

    def _vector(self, place: Matrices, span: Span, loaded: dict[int, Value] | None = None) -> Value:
        formula, loaded = self.spec.formula, loaded or {}

        def raw(role: int) -> Value:
            return loaded[role] if role in loaded else place[role].load(span)

        first = self.finisher.term(raw(A), A) if formula.operands.a else None
        return self.finisher.evaluate(first, raw, span)
