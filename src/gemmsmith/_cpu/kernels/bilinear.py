"""Runs a scheme's products on register tiles, and adds them up into tiles of the result."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._core.operands import OUT
from ..jit.builder import Builder
from ..jit.values import Index, Value, ceil_div, minimum, round_up
from ..machine.families import Family
from ..machine.hardware import LINE
from .abi import Box, Traits
from .epilogue import PARTIAL, Results, Sums
from .formats import interleave
from .formula import Formula
from .memory import Span
from .pack_sums import depth_of, signed_sum
from .prefetching import prefetch_block
from .schemes import Panels
from .task import Task


class Bilinear(NamedTuple):
    """Both factors are packed by `PackSums`. The products wait in scratch until all are made."""

    family: Family
    formula: Formula
    known: Box
    panels: Panels
    unroll: int = 1
    strip: int = 1  # panels of b that stay in L2 while those of a go by
    # Of a's next panel and b's next strip, what each turn of the tile's loop asks for.
    ahead_bytes: tuple[int, int] = (0, 0)
    is_lower: bool = False
    is_wide: bool = False

    @property
    def traits(self) -> Traits:
        return Traits(self.is_lower, self.is_wide, reads_panels=True)

    @property
    def waiting_row(self) -> int:
        """Bytes. A long one is an odd number of lines, so that the rows meet every cache set."""
        size = self.strip * self.panels.b_row
        return round_up(size, LINE) | LINE if self.strip > 1 else size

    @property
    def scratch_bytes(self) -> int:
        return self.panels.scheme.rank * self.panels.tile.mr * self.waiting_row

    def generate(self, code: Builder) -> None:
        _Generator(code, self).generate()


class _Generator:
    def __init__(self, code: Builder, spec: Bilinear) -> None:
        self.code, self.spec, self.panels, self.tile = code, spec, spec.panels, spec.panels.tile
        self.task = Task(code, spec.family, spec.formula, spec.known, spec.is_wide)
        self.box, self.math = self.task.box, self.task.math
        self.size = spec.panels.number.size
        self.vector = spec.panels.number.number.by(self.tile.lanes)

    def generate(self) -> None:
        code, panels, geometry = self.code, self.panels, self.box.geometry
        width = self.spec.strip * panels.tile.nr
        for operands, results in self.task.items():
            a, b = operands.a.address, operands.b.address
            self.next_a, self.next_b = code.variable(a), code.variable(b)
            for j in code.range(0, geometry.n, width):
                self.next_b.value = b + (j + width) // panels.tile.nr * panels.size(False)
                for i in code.range(0, geometry.m, panels.tile.mr):
                    self.next_a.value = a + (i // panels.tile.mr + 1) * panels.size(True)
                    with code.when(self._needed_columns(i) > j if self.spec.is_lower else True):
                        self._strip(a, b, results, i, j)

    def _needed_columns(self, i: Index) -> Index:
        n: Index = self.box.geometry.n
        if not self.spec.is_lower:
            return n
        return minimum(n, self.box.diagonal + (i + self.tile.mr))

    def _strip(self, a: Value, b: Value, results: Results, i: Index, j: Index) -> None:
        code, panels, box, (mr, nr) = self.code, self.panels, self.box, (self.tile.mr, self.tile.nr)
        a, b = a + i // mr * panels.size(True), b + j // nr * panels.size(False)
        rows, results = minimum(box.geometry.m - i, mr), results.at(i, j)
        cols = minimum(self._needed_columns(i) - j, self.spec.strip * nr)

        def tiles() -> Iterator[tuple[Index, Value]]:
            """Each one's first column, and its panel of b."""
            for left in code.range(0, cols, nr) if self.spec.strip > 1 else [0]:
                yield left, b + left // nr * panels.size(False)

        share = ceil_div(mr, panels.scheme.rank)
        for index in code.range(0, panels.scheme.rank):
            for left, panel in tiles():
                target = results[OUT if box.resumes == 0 else PARTIAL].at(index * share, left)
                prefetch_block(target, share, nr)
                self._product(a, panel, index, left)
        for row in code.range(0, rows):
            for left, panel in tiles():
                self._deliver_row(a, panel, results.at(row, left), row, left, cols - left)

    def _product(self, a: Value, b: Value, index: Index, left: Index) -> None:
        code, math, panels, tile = self.code, self.math, self.panels, self.tile
        steps = depth_of(panels, self.box.geometry.k) // panels.terms
        cells = [(i, v) for i in range(tile.mr) for v in range(tile.vectors)]
        totals = {cell: code.variable(code.constant(self.vector, 0)) for cell in cells}
        a_start, b_start = a + index * panels.a_factor, b + index * panels.b_factor

        def step(a_terms: list[Value], b_terms: list[Value]) -> None:
            ys = [[self._vector(row, v) for row in b_terms] for v in range(tile.vectors)]
            for i in range(tile.mr):
                x = [self._broadcast(term + i * panels.a_row) for term in a_terms]
                for v, y in enumerate(ys):
                    total = totals[i, v]
                    # In the other order, LLVM copies every sum to another register at each step.
                    if panels.terms % 2:
                        total.value = math.multiply_add(x[-1], y[-1], total.value)
                    if panels.terms > 1:
                        total.value = math.multiply_add(x[0] + y[1], x[1] + y[0], total.value)

        done: Index = 0
        for stride in dict.fromkeys((self.spec.unroll, 1)):
            begin, done = done, steps - steps % stride
            for p in code.range(begin, done, stride):
                terms = [p + term * steps if term else p for term in range(panels.terms)]
                a_terms = [(a_start + term * self.size).hidden() for term in terms]
                b_terms = [(b_start + term * panels.b_row).hidden() for term in terms]
                if stride == self.spec.unroll:
                    self._prefetch(a_start, p)
                for x in range(stride):
                    step(
                        [y + x * self.size for y in a_terms],
                        [y + x * panels.b_row for y in b_terms],
                    )

        for (i, v), total in totals.items():
            product = total.value
            if panels.terms > 1:
                product -= self._broadcast(
                    a + panels.corrections(True) + (index * tile.mr + i) * self.size
                )
                product -= self._vector(b + panels.corrections(False) + index * panels.b_row, v)
            code.store(product, self._waiting(index, i, left) + v * self.vector.size)
        code.forget(list(totals.values()))

    def _prefetch(self, a: Value, p: Index) -> None:
        code, spec, panels = self.code, self.spec, self.panels
        for cursor, size in zip((self.next_a, self.next_b), spec.ahead_bytes, strict=True):
            for offset in range(0, size, LINE):
                code.prefetch(cursor.value + offset, level=2)
            cursor.value += size
        if spec.strip == 1:
            # The next product's rows of a are more streams than the hardware follows.
            share = panels.a_factor // panels.depth
            for offset in range(0, share * spec.unroll, LINE):
                code.prefetch(a + p * share + (panels.a_factor + offset))

    def _deliver_row(
        self, a: Value, b: Value, results: Results, row: Index, left: Index, cols: Index
    ) -> None:
        code, panels, lanes = self.code, self.panels, self.tile.lanes
        scheme, width = panels.scheme, lanes // panels.scheme.parts

        def pieces(v: Index) -> list[Value]:
            """The results that come of one vector of each product."""
            parts = [
                signed_sum(signs, lambda index: self._vector(self._waiting(index, row, left), v))
                for signs in scheme.results
            ]
            if panels.is_scaled:
                a_scale = self._broadcast(a + panels.scales(True) + row * self.size)
                # Alone, one scale could make a sum underflow that the other brings back.
                scale = a_scale * self._vector(b + panels.scales(False), v)
                parts = [x * scale for x in parts]
            sums = interleave(*parts) if scheme.parts > 1 else parts[0]
            return [sums.shuffle(range(x * lanes, (x + 1) * lanes)) for x in range(scheme.parts)]

        is_whole = code.integer(cols) >= panels.tile.nr
        with code.when(is_whole):
            every = [piece for v in range(self.tile.vectors) for piece in pieces(v)]
            self.task.finisher.deliver(
                [
                    Sums(piece, results.at(0, x * width), Span.whole(width), True)
                    for x, piece in enumerate(every)
                ]
            )
        with code.when(is_whole ^ 1):
            for v in code.range(0, self.tile.vectors):
                for half, piece in enumerate(pieces(v)):
                    j = v * lanes + half * width
                    with code.when(code.integer(j) < cols):
                        span = Span(width, minimum(cols - j, width))
                        self.task.finisher.deliver([Sums(piece, results.at(0, j), span, True)])

    def _waiting(self, index: Index, row: Index, left: Index) -> Value:
        return (
            self.code.scratch
            + (index * self.tile.mr + row) * self.spec.waiting_row
            + left * self.size
        )

    def _vector(self, row: Value, v: Index) -> Value:
        return self.code.load(self.vector, row + v * self.vector.size)

    def _broadcast(self, address: Value) -> Value:
        return self.code.load(self.vector.by(1), address).shuffle([0] * self.tile.lanes)
