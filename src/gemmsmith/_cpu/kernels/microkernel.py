"""The register tile: rows of the result grow by an element of a times vectors of b."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._core.operands import OUT, Operands
from ..jit.builder import Builder
from ..jit.values import Index, Value, ceil_div, ceil_power_of_two, minimum, times
from ..machine.families import Family
from ..machine.hardware import LINE
from ..machine.tuned import KERNELS
from . import settling
from .abi import Box, Traits
from .epilogue import PARTIAL, Results, Sums
from .formula import Formula, Store
from .memory import Matrix, Span
from .memory import spans as spans_of
from .offsets import advanced
from .pack import converted, copy_strip
from .prefetching import Prefetch, StackCursors, prefetch_block
from .task import Task
from .transpose import rows_of

_LEFTOVER_ROWS = 2  # at a time, when m is not compiled in
_FIRST_LOOK = 48  # terms; with half of each bool factor true, a tile is then almost surely all true

RowOfB = Callable[[Index], list[Value]]


class Tile(NamedTuple):
    mr: int  # rows
    vectors: int
    lanes: int  # elements of b in a vector
    chains: int = 1  # sets of accumulators that take turns along k, to hide latency

    @property
    def nr(self) -> int:
        """Columns."""
        return self.vectors * self.lanes


class Microkernel(NamedTuple):
    family: Family
    formula: Formula
    known: Box
    tile: Tile
    unroll: int = 1
    panel_width: int = 0  # b is packed in panels this wide, and they stream past rows of a
    stages_b: bool = False  # copies each strip of b to scratch first
    is_lower: bool = False  # may skip what lies above the diagonal
    is_wide: bool = False  # keeps partial sums in float64
    prefetch: Prefetch = Prefetch()

    @property
    def traits(self) -> Traits:
        has_panels = self.panel_width > 0
        return Traits(self.is_lower, self.is_wide, has_panels, broadcasts_a=not has_panels)

    def generate(self, code: Builder) -> None:
        _Generator(code, self).generate()


class _Rows(NamedTuple):
    first: Index
    size: int
    used: Index


class _Generator:
    def __init__(self, code: Builder, spec: Microkernel) -> None:
        self.code, self.spec, self.tile = code, spec, spec.tile
        self.task = Task(code, spec.family, spec.formula, spec.known, spec.is_wide)
        self.box, self.math = self.task.box, self.task.math
        self.k = self.box.geometry.k
        if grouping := spec.formula.grouping:
            self.k = (self.k + (grouping.size - 1)) // grouping.size
        self.is_unrolled = isinstance(self.k, int) and self.k <= KERNELS.unrolled_depth
        self.is_staged = spec.stages_b and not self.is_unrolled

    def generate(self) -> None:
        geometry = self.box.geometry
        for operands, results in self.task.items():
            self.a, self.b, self.weights = operands.a, operands.b, operands.weights
            self.cursors = self._stack_cursors(operands)
            if self.spec.panel_width and not self.spec.prefetch.next_block:
                for rows in self._row_groups(0):
                    for j, spans in self._strips(self._needed_columns(rows)):
                        self._tile(rows, j, self._strip_of_b(j, spans), results, spans)
                continue
            for j, spans in self._staged_strips(geometry.n):
                row_of_b = self._strip_of_b(j, spans)
                for rows in self._row_groups(j):
                    self._tile(rows, j, row_of_b, results, spans)

    def _needed_columns(self, rows: _Rows) -> Index:
        n: Index = self.box.geometry.n
        if not self.spec.is_lower:
            return n
        lanes = self.tile.lanes
        reach = self.code.integer(rows.first + self.box.diagonal + rows.size + lanes - 1)
        return minimum(n, reach & -lanes)

    def _row_groups(self, column: Index) -> Iterator[_Rows]:
        code, m, size = self.code, self.box.geometry.m, self.tile.mr
        whole = m - m % size
        for i in code.range(0, whole, size):
            skips = self.spec.is_lower and not self.spec.panel_width
            with code.when(i + size + self.box.diagonal > column if skips else True):
                yield _Rows(i, size, size)
        if isinstance(m, int):
            yield from [_Rows(whole, m - whole, m - whole)] if m > whole else []
        elif size > 1:
            step = _LEFTOVER_ROWS if size > _LEFTOVER_ROWS else 1
            for i in code.range(whole, m, step):
                yield _Rows(i, step, m - i)

    def _staged_strips(self, n: Index) -> Iterator[tuple[Index, list[Span]]]:
        """The strips, each already in scratch if b is staged."""
        if not self.is_staged:
            yield from self._strips(n)
        elif isinstance(n, int):
            for j, spans in self._strips(n):
                self._stage(j, sum(span.used for span in spans))
                yield j, spans
        else:
            for j in self.code.range(0, n, self.tile.nr):
                cols = minimum(n - j, self.tile.nr)
                self._stage(j, cols)  # once, not in each kind of strip
                for _, spans in self._strips(cols):
                    yield j, spans

    def _staged(self) -> Matrix:
        format = self.spec.formula.packed_b
        steps = self.tile.nr * format.size, format.size
        return Matrix(self.code, self.spec.family, format, self.code.scratch, *steps)

    def _stage(self, j: Index, cols: Index) -> None:
        for left, span in spans_of(self.code, cols, self.tile.lanes):
            source, target = self.b.at(0, j + left), self._staged().at(0, left)
            copy_strip(self.math, source, self.weights, target, self.k, span)

    def _strips(self, n: Index) -> Iterator[tuple[Index, list[Span]]]:
        """Whole strips, then one that has as many vectors as the rest needs."""
        code, lanes, width = self.code, self.tile.lanes, self.tile.nr
        with code.when(n > 0):
            rest = n % width
            for j in code.range(0, n - rest, width):
                yield j, [Span.whole(lanes)] * self.tile.vectors
            for whole in range(self.tile.vectors if width > 1 else 0):
                used = rest - whole * lanes
                if (fits := (used > 0) & (used <= min(lanes, width - 1))) is not False:
                    with code.when(fits):
                        yield n - rest, [Span.whole(lanes)] * whole + [self._last_span(used)]

    def _last_span(self, used: Index) -> Span:
        """Some cores take half as long over half a vector."""
        formula = self.spec.formula
        may_narrow = (
            formula.sums.is_float
            and not formula.grouping
            and isinstance(formula.epilogue.sink, Store)
        )
        return Span(
            ceil_power_of_two(used) if may_narrow and isinstance(used, int) else self.tile.lanes,
            used,
        )

    def _strip_of_b(self, j: Index, spans: list[Span]) -> RowOfB:
        spec, math, lanes = self.spec, self.math, self.tile.lanes
        b, weights, panel_width = self.b, self.weights, spec.panel_width
        if panel_width:
            b = b.moved(times(j // panel_width, self.box.panel))
            b = b.at(0, j % panel_width) if panel_width > self.tile.nr else b
            spans = [Span.whole(span.lanes) for span in spans]  # panels are padded
        else:
            b = b.at(0, j)
        pieces = [(b.at(0, v * lanes), span) for v, span in enumerate(spans)]

        if self.is_unrolled and not panel_width and (spec.stages_b or self._has_room_for_b(spans)):
            columns = [
                [
                    converted(math, raw, b, weights.at(p))
                    for p, raw in rows_of(x, self.k, span, is_unrolled=True)
                ]
                for x, span in pieces
            ]
            return lambda p: [column[p] for column in columns]  # type: ignore[index]
        if self.is_staged:
            staged, wholes = self._staged(), [Span.whole(span.lanes) for span in spans]
            return lambda p: [staged.at(p, v * lanes).load(x) for v, x in enumerate(wholes)]

        def row_of_b(p: Index) -> list[Value]:
            return [converted(math, x.at(p).load(span), b, weights.at(p)) for x, span in pieces]

        self.streamed_b = b
        return row_of_b

    def _has_room_for_b(self, spans: list[Span]) -> bool:
        return bool((self.k + self.tile.mr) * len(spans) < self.spec.family.registers)

    def _tile(
        self, rows: _Rows, j: Index, row_of_b: RowOfB, results: Results, spans: list[Span]
    ) -> None:
        code, math, tile = self.code, self.math, self.tile
        lines = [Span(rows.size, rows.used).clamp(i) for i in range(rows.size)]
        top, results = self.a.at(rows.first), results.at(rows.first, j)
        a = [top.at(i) for i in lines]
        places = [[results.at(i).at(0, v * tile.lanes) for v in range(len(spans))] for i in lines]
        for first, *_ in places if self.spec.prefetch.results else ():
            target = first[OUT if self.box.resumes == 0 else PARTIAL]
            prefetch_block(target, 1, len(spans) * tile.lanes, level=1)
        if below := self.spec.prefetch.later_results:
            prefetch_block(results[OUT].at(below), rows.size, len(spans) * tile.lanes)
        self.cursors.advance()
        self.next_rows = self._next_rows(top, rows, j)
        self.next_block = self._share_of_next_block(rows, j)
        parts = range(top.format.parts)
        cells = [
            (i, part, v) for i in range(rows.size) for part in parts for v in range(len(spans))
        ]
        grouping = self.spec.formula.grouping
        zeros = [math.zeros(span.lanes) for span in spans]
        start = row_of_b(self.k) if grouping and grouping.flips_a else zeros
        starts = [start] * rows.size
        if self.spec.formula.rounds_a:  # each row's shift, times the sums of b's columns
            shifts = [math.broadcast(row.at(0, self.k), 0, tile.lanes) for row in a]
            starts = [[shift * x for x in row_of_b(self.k)] for shift in shifts]
        chains = [
            {cell: code.variable(starts[cell[0]][cell[-1]]) for cell in cells}
            for _ in range(tile.chains)
        ]

        def rows_at(p: Index) -> list[Matrix]:
            shift, col = advanced(code, top.col, p)
            is_ragged = isinstance(shift, Value) and not all(
                isinstance(x, int) for x in (top.row, *lines)
            )
            shift = code.integer(shift).hidden() if is_ragged else shift
            return [row.moved(shift)._replace(col=col) for row in a]

        def step(a: list[Matrix], p: Index, offset: int, chain: int) -> None:
            b = row_of_b(p + offset)
            for i, row in enumerate(a):
                for part in parts:
                    x = math.broadcast(row.at(0, offset), part, b[0].type.lanes)
                    for v, y in enumerate(b):
                        total = chains[chain][i, part, v]
                        is_narrower = y.type.lanes < b[0].type.lanes
                        lanes = x.shuffle(range(y.type.lanes)) if is_narrower else x
                        total.value = math.multiply_add(lanes, y, total.value)

        def is_settled() -> Value:
            def column(v: int) -> Value:
                totals = ([x[i, 0, v].value for x in chains] for i in range(rows.size))
                return settling.every(map(math.total, totals))

            return settling.every(
                settling.is_all_true(code, column(v), span) for v, span in enumerate(spans)
            )

        # Which chain takes a term must not depend on the unrolling.
        shared = self.k - self.k % tile.chains
        if self.is_unrolled:
            for term in range(self.k):
                step(rows_at(term), term, 0, term % tile.chains if term < shared else 0)
        else:
            unroll = max(tile.chains, self.spec.unroll if rows.size == tile.mr else 1)
            done: Index = 0
            for stride in dict.fromkeys((unroll, tile.chains, 1)):
                begin, done = done, self.k - self.k % stride
                loop = settling.terms(math, begin, done, stride, _FIRST_LOOK, is_settled)
                for p in loop if stride == unroll else code.range(begin, done, stride):
                    here = rows_at(p)
                    if stride == unroll:
                        self._prefetch_factors(here, p, stride, len(spans))
                    for offset in range(stride):
                        step(here, p, offset, offset % tile.chains)

        sums = []
        for i in range(rows.size):
            for v, span in enumerate(spans):
                by_part = [math.total([x[i, part, v].value for x in chains]) for part in parts]
                exists = i == 0 or rows.used > i
                sums.append(Sums(math.combine(by_part), places[i][v], span, exists))
        code.forget([x for chain in chains for x in chain.values()])
        self.task.finisher.deliver(sums)

    def _stack_cursors(self, operands: Operands[Matrix]) -> StackCursors:
        geometry, ahead = self.box.geometry, self.spec.prefetch.stack
        if not (ahead and isinstance(geometry.m, int) and isinstance(geometry.n, int)):
            return StackCursors([], 1, 0)
        tiles = ceil_div(geometry.m, self.tile.mr) * ceil_div(geometry.n, self.tile.nr)
        return StackCursors(list(zip(operands, geometry.steps, strict=True)), tiles, ahead)

    def _next_rows(self, top: Matrix, rows: _Rows, j: Index) -> list[Matrix]:
        """Asking again for a line that has arrived costs as much of L2's time as reading it."""
        share = min(self.spec.prefetch.next_rows, rows.size)
        first = minimum(j // self.tile.nr * share, rows.size - share) if share < rows.size else 0
        return [top.at(rows.size + first).at(i) for i in range(share)]

    def _share_of_next_block(self, rows: _Rows, j: Index) -> Value | None:
        """The tiles that read one block of a stored panel take turns to ask for the next."""
        if not (share := self.spec.prefetch.next_block):
            return None
        width, row = self.spec.panel_width, self.box.geometry.steps.b.row
        earlier = j % width * self.b.format.size + rows.first // self.tile.mr * share
        start: Value = self.b.address + j // width * self.box.panel + (earlier + row) * self.k
        return start

    def _prefetch_factors(self, a: list[Matrix], p: Index, depth: int, vectors: int) -> None:
        prefetch = self.spec.prefetch
        if self.next_block is not None:
            for offset in range(0, depth * prefetch.next_block, LINE):
                self.code.prefetch(self.next_block + p * prefetch.next_block + offset, level=2)
        for row in self.next_rows:
            self.code.prefetch(row.at(0, p).address, level=2)
        if any(prefetch.a):
            prefetch_block(a[0].T.at(prefetch.a.rows).moved(prefetch.a.bytes), depth, len(a))
        if any(prefetch.b):
            later = self.streamed_b.at(p + prefetch.b.rows).moved(prefetch.b.bytes)
            prefetch_block(later, depth, vectors * self.tile.lanes)
