"""Packs the sums of real and imaginary parts that a scheme multiplies.

Each panel's part of the source is first copied, converted and padded with zeros, into the room of
the panel after it. The sums are then made from that cached copy.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..jit import records
from ..jit.builder import Builder
from ..jit.values import Index, Type, Value, minimum, select
from ..machine.families import Family
from .arithmetic import Arithmetic
from .formula import Formula
from .memory import Matrix, Span, spans
from .pack import PackArguments, copy_strip
from .schemes import Panels

_FRACTION_BITS = {32: 23, 64: 52}


def depth_of(panels: Panels, k: Index) -> Index:
    """Terms in each of the scheme's products, for a block of this many."""
    return (k + (panels.terms - 1)) // panels.terms * panels.terms


def signed_sum(signs: tuple[int, ...], value_of: Callable[[int], Value]) -> Value:
    """At least one sign is positive."""
    first, *added = (value_of(x) for x, sign in enumerate(signs) if sign > 0)
    total = sum(added, first)
    for x in (x for x, sign in enumerate(signs) if sign < 0):
        total = total - value_of(x)
    return total


class PackSums(NamedTuple):
    """Packs the formula's b, which stands for a if `is_a`."""

    family: Family
    formula: Formula
    known: PackArguments
    panels: Panels
    is_a: bool
    is_conjugated: bool

    def generate(self, code: Builder) -> None:
        block, panels = records.read(code, self.known, code.params), self.panels
        packer = _Packer(Arithmetic(code, self.family, self.formula), self)
        source_format = self.formula.factors[1].format
        source = Matrix(code, self.family, source_format, block.source, *block.steps[1:])
        count, step = (block.rows, panels.tile.mr) if self.is_a else (block.cols, panels.tile.nr)
        for line in code.range(0, count, step):
            panel, used = block.target + line // step * block.panel, minimum(count - line, step)
            if self.is_a:
                packer.rows(source.at(line), used, block.cols, panel, panel + block.panel)
            else:
                packer.columns(source.at(0, line), block.rows, used, panel, panel + block.panel)


class _Packer:
    def __init__(self, math: Arithmetic, spec: PackSums) -> None:
        self.math, self.code, self.spec, self.panels = math, math.code, spec, spec.panels
        self.lanes, self.size = spec.panels.tile.lanes, spec.panels.number.size
        self.vector = spec.panels.number.number.by(self.lanes)
        self.zeros = self.code.constant(self.vector, 0)

    def rows(self, source: Matrix, rows: Index, k: Index, panel: Value, spare: Value) -> None:
        """Vectors run along k."""
        code, panels, mr = self.code, self.panels, self.panels.tile.mr
        depth, pitch = depth_of(panels, k), panels.scheme.parts * panels.a_row
        copy = self._copied(source, rows, k, spare, pitch, mr, depth + self.lanes)
        for i in code.range(0, mr):
            factors: list[Value] = []
            if panels.is_scaled:
                largest = self._largest(copy.at(i), depth, self.lanes)
                name = f"vector.reduce.umax.{largest.type.suffix}"
                largest = code.intrinsic(name, largest.type.by(0), largest).splat(self.lanes)
                factors, scale = self._powers_of_two(largest)
                code.store(scale.shuffle([0]), panel + panels.scales(True) + i * self.size)
            for p in code.range(0, depth, self.lanes):
                sums = self._sums(copy.at(i, p), factors)
                for index, vector in enumerate(sums):
                    row = panel + index * panels.a_factor + i * panels.a_row
                    code.store(vector, row + p * self.size)
            for index in range(panels.scheme.rank if panels.terms > 1 else 0):
                row = panel + index * panels.a_factor + i * panels.a_row
                place = panel + panels.corrections(True) + (index * mr + i) * self.size
                code.store(self._row_correction(row, depth // panels.terms), place)

    def columns(self, source: Matrix, k: Index, cols: Index, panel: Value, spare: Value) -> None:
        """Vectors run across the columns."""
        code, panels, nr = self.code, self.panels, self.panels.tile.nr
        depth, pitch = depth_of(panels, k), panels.scheme.parts * panels.b_row
        copy = self._copied(source, k, cols, spare, pitch, depth, nr)
        for j in code.range(0, nr, self.lanes):
            factors: list[Value] = []
            if panels.is_scaled:
                factors, scale = self._powers_of_two(self._largest(copy.at(0, j), k, 1))
                code.store(scale, panel + panels.scales(False) + j * self.size)
            for p in code.range(0, depth):
                sums = self._sums(copy.at(p, j), factors)
                for index, vector in enumerate(sums):
                    row = panel + index * panels.b_factor + p * panels.b_row
                    code.store(vector, row + j * self.size)
            for index in range(panels.scheme.rank if panels.terms > 1 else 0):
                column = panel + index * panels.b_factor + j * self.size
                place = panel + panels.corrections(False) + (index * nr + j) * self.size
                code.store(self._column_correction(column, depth // panels.terms), place)

    def _copied(
        self,
        source: Matrix,
        rows: Index,
        cols: Index,
        address: Value,
        pitch: int,
        padded_rows: Index,
        padded_cols: Index,
    ) -> Matrix:
        code, format = self.code, self.spec.formula.packed_b
        copy = Matrix(code, self.spec.family, format, address, pitch, format.size)
        lanes = self.lanes // format.parts
        for j, span in spans(code, cols, lanes):
            strip, whole_lines = source.at(0, j), source.is_by_columns(max(lanes, 2))
            copy_strip(self.math, strip, strip, copy.at(0, j), rows, span, whole_lines=whole_lines)
        for i in code.range(0, padded_rows):
            start = select(code.integer(i) < rows, code.integer(cols), 0)
            for j, span in spans(code, padded_cols, lanes, start):
                copy.at(i, j).store(self.zeros, span)
        return copy

    def _sums(self, place: Matrix, factors: list[Value]) -> list[Value]:
        """One vector for each product."""
        scheme, numbers = self.panels.scheme, place.load(Span.whole(self.lanes))
        parts = [
            numbers.shuffle(range(part, numbers.type.lanes, scheme.parts))
            for part in range(scheme.parts)
        ]
        for factor in factors:
            parts = [x * factor for x in parts]
        if self.spec.is_conjugated:
            parts[1:] = [-x for x in parts[1:]]
        return [signed_sum(signs, parts.__getitem__) for signs in scheme.factors]

    def _largest(self, line: Matrix, count: Index, step: int) -> Value:
        """The bits of each lane's largest part, along a row of a or down columns of b."""
        code, bits, parts = self.code, Type(False, self.vector.bits), self.panels.scheme.parts
        largest = code.variable(code.constant(bits.by(parts * self.lanes), 0))
        for p in code.range(0, count, step):
            place = line.at(0, p) if self.spec.is_a else line.at(p)
            magnitudes = place.load(Span.whole(self.lanes)).viewed_as(bits)
            magnitudes &= (1 << bits.bits - 1) - 1
            largest.value = select(magnitudes > largest.value, magnitudes, largest.value)
        code.forget([largest])
        lanes = range(parts * self.lanes)
        first, last = (largest.value.shuffle(lanes[x::parts]) for x in (0, parts - 1))
        return select(first > last, first, last)

    def _powers_of_two(self, largest: Value) -> tuple[list[Value], Value]:
        """Factors that bring a line's largest number to between 1 and 2, and the scale back.

        A subnormal line needs two, since their product would overflow. The scale is zero for a
        line of zeros, whose results are then exactly zero.
        """
        fraction, number = _FRACTION_BITS[self.vector.bits], self.vector.by(0)
        bias = (1 << self.vector.bits - fraction - 2) - 1

        def power(exponent: Value) -> Value:
            """Of a biased exponent, where 0 gives zero."""
            return (exponent << fraction).viewed_as(number)

        lift = select(largest < 1 << fraction, self.code.constant(largest.type, fraction), 0)
        lifted = largest.viewed_as(number) * power(bias + lift)
        exponent = lifted.viewed_as(largest.type.by(0)) >> fraction
        factors = [power(bias + lift), power(2 * bias - exponent)]
        return factors, power(exponent) * power(bias - lift)

    def _row_correction(self, row: Value, pairs: Index) -> Value:
        code, number = self.code, self.panels.number
        first = Matrix(code, self.spec.family, number, row, 0, self.size)
        total = code.variable(self.zeros)
        for p, span in spans(code, pairs, self.lanes):
            x, y = (first.at(0, at).load(span, zeroes_rest=True) for at in (p, p + pairs))
            total.value = self.math.multiply_add(x, y, total.value)
        code.forget([total])
        return self.math.total([total.value.shuffle([lane]) for lane in range(self.lanes)])

    def _column_correction(self, column: Value, pairs: Index) -> Value:
        code, total = self.code, self.code.variable(self.zeros)
        for p in code.range(0, pairs):
            x, y = (
                code.load(self.vector, column + at * self.panels.b_row) for at in (p, p + pairs)
            )
            total.value = self.math.multiply_add(x, y, total.value)
        code.forget([total])
        return total.value
