"""A tile of dot products, with vectors along k. Nothing is transposed in registers."""

import itertools
from typing import NamedTuple

from ..jit.builder import Builder, Variable
from ..jit.values import Index, Value, ceil_power_of_two, minimum
from ..machine.families import Family
from ..machine.hardware import LINE
from . import settling
from .abi import Box, Traits
from .arithmetic import Arithmetic
from .epilogue import Sums
from .formula import Formula, KeepBest
from .memory import Matrix, Span, spans
from .task import Task

_FIRST_LOOK = 2  # steps, after which a tile of bools may be all true


class DotTile(NamedTuple):
    rows: int
    cols: int
    lanes: int  # terms in a vector
    chains: int = 1


class Lookahead(NamedTuple):
    """Asks for later columns in the order they are stored. Zeros for none."""

    ahead: int = 0  # bytes from a tile's first column
    share: int = 0  # bytes for each step; the tiles that read the same columns take turns


class Dots(NamedTuple):
    """The order of each sum follows from `lanes` and `chains` alone."""

    family: Family
    formula: Formula
    known: Box
    tile: DotTile
    is_lower: bool = False
    is_wide: bool = False
    prefetch_bytes: int = 0  # along each row and column
    lookahead: Lookahead = Lookahead()
    staged_row_bytes: int = 0  # a is first copied to scratch, in rows this far apart

    @property
    def traits(self) -> Traits:
        return Traits(is_lower=self.is_lower, is_wide=self.is_wide, aligns_results=False)

    @property
    def _sums_squares(self) -> bool:
        """Then one more row of sums holds each column's product with itself."""
        return isinstance(self.formula.epilogue.sink, KeepBest)

    def generate(self, code: Builder) -> None:
        task = Task(code, self.family, self.formula, self.known, self.is_wide)
        box, math, geometry = task.box, task.math, task.box.geometry
        rows, cols = self.tile.rows, self.tile.cols
        for operands, results in task.items():
            a, b, weights = operands.a, operands.b, operands.weights
            a = self._staged(a, geometry.m, geometry.k) if self.staged_row_bytes else a
            for j in code.range(0, geometry.n, cols):
                across = Span(ceil_power_of_two(cols), _used(geometry.n, j, cols))
                columns = [b.T.at(j + across.clamp(x)) for x in range(cols)]
                later = code.variable(columns[0].address + self.lookahead.ahead)
                for i in code.range(0, geometry.m, rows):
                    down = Span(rows, _used(geometry.m, i, rows))
                    lines = [i + down.clamp(x) for x in range(rows)]
                    with code.when(i + rows + box.diagonal > j if self.is_lower else True):
                        sums = self._sums(
                            math, [a.at(x) for x in lines], columns, weights.T, geometry.k, later
                        )
                        places = [results.at(x, j) for x in lines]
                        squares = sums[rows] if self._sums_squares else None
                        task.finisher.deliver(
                            [
                                Sums(sums[x], places[x], across, x == 0 or down.used > x, squares)
                                for x in range(rows)
                            ]
                        )

    def _staged(self, a: Matrix, m: Index, k: Index) -> Matrix:
        code = a.code
        copy = a._replace(address=code.scratch, row=self.staged_row_bytes, col=a.format.size)
        for i in code.range(0, m):
            for p, span in spans(code, k, self.tile.lanes):
                copy.at(i, p).store(a.at(i, p).load(span), span)
        return copy

    def _sums(
        self,
        math: Arithmetic,
        rows: list[Matrix],
        columns: list[Matrix],
        weights: Matrix,
        k: Index,
        later: Variable,
    ) -> list[Value]:
        """For each row, a vector of its dot products with the columns."""
        code, lanes = math.code, self.tile.lanes
        parts = range(rows[0].format.parts)
        height = len(rows) + self._sums_squares
        cells = [(i, part, j) for i in range(height) for part in parts for j in range(len(columns))]
        chains = [
            {cell: code.variable(math.zeros(lanes)) for cell in cells}
            for _ in range(self.tile.chains)
        ]

        def step(p: Index, span: Span, chain: int) -> None:
            p = p.hidden() if isinstance(p, Value) else p
            for offset in range(0, self.lookahead.share, LINE):
                code.prefetch(later.value + offset, level=2)
            later.value += self.lookahead.share

            def load(line: Matrix) -> Value:
                return math.load(line.at(0, p), span, zeroes_rest=True)

            a = [math.spread(load(row), lanes) for row in rows]
            weight = load(weights) if self.formula.operands.weights else None
            for j, column in enumerate(columns):
                b = load(column) if weight is None else math.weighted(load(column), weight)
                for i, by_part in enumerate([*a, [b]][:height]):
                    for part, x in enumerate(by_part):
                        total = chains[chain][i, part, j]
                        total.value = math.multiply_add(x, b, total.value)

        def is_settled() -> Value:
            totals = (math.total([x[cell].value for x in chains]) for cell in cells)
            return settling.every(settling.has_true_lane(code, x) for x in totals)

        stride = lanes * len(chains)
        shared = k - k % stride
        for p in settling.terms(math, 0, shared, stride, _FIRST_LOOK * stride, is_settled):
            for line in (*rows, *columns) if self.prefetch_bytes else ():
                for offset in range(0, stride * line.format.size, LINE):
                    code.prefetch(line.at(0, p).address + (self.prefetch_bytes + offset))
            for chain in range(len(chains)):
                step(p + chain * lanes, Span.whole(lanes), chain)
        if len(chains) > 1:
            for p, span in spans(code, k, lanes, shared):
                step(p, span, 0)
        elif (has_rest := k > shared) is not False and lanes > 1:
            with code.when(has_rest):
                step(shared, Span(lanes, k - shared), 0)

        def row_sums(i: int, part: int) -> Value:
            totals = [
                math.total([x[i, part, j].value for x in chains]) for j in range(len(columns))
            ]
            return _lane_sums(math, totals, lanes)

        sums = [math.combine([row_sums(i, part) for part in parts]) for i in range(height)]
        code.forget([x for chain in chains for x in chain.values()])
        return sums


def _used(size: Index, position: Index, step: int) -> Index:
    return step if size % step == 0 else minimum(size - position, step)


def _lane_sums(math: Arithmetic, vectors: list[Value], lanes: int) -> Value:
    """Element j of the result is the sum of vector j's elements, added half to half."""
    vectors = vectors + vectors[-1:] * (ceil_power_of_two(len(vectors)) - len(vectors))
    run = vectors[0].type.lanes  # lanes that belong to one sum
    element = run // lanes
    while run > element or len(vectors) > 1:
        pairs = itertools.zip_longest(vectors[::2], vectors[1::2])
        width = vectors[0].type.lanes * min(2, len(vectors))
        if run == element:
            vectors = [x.shuffle(range(width), y) for x, y in pairs]
            continue
        run //= 2
        low = [lane for lane in range(width) if not lane & run]
        high = [lane + run for lane in low]
        vectors = [math.add(x.shuffle(low, y), x.shuffle(high, y)) for x, y in pairs]
    return vectors[0]
