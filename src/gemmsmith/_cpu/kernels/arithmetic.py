"""Multiplying and adding vectors of the accumulator's type, real or complex."""

from collections.abc import Sequence
from typing import NamedTuple

from ..._core.operands import Operands
from ..jit.builder import Builder
from ..jit.values import Value
from ..machine.families import Family
from .abi import Frame, Geometry
from .formats import Format, cast, decode, interleave
from .formula import Formula
from .memory import Matrix, Span


class Arithmetic(NamedTuple):
    """A complex a is multiplied as two real factors, into two accumulators that `combine` joins.

    So the inner loops never shuffle b, and conjugation costs them nothing.
    """

    code: Builder
    family: Family
    formula: Formula

    def matrices(self, frame: Frame, geometry: Geometry) -> Operands[Matrix]:
        """Those of absent operands must not be read."""
        formats = self.formula.operands.map(lambda x: x.format if x else self.formula.out)
        return formats.map(
            lambda format, address, steps: Matrix(
                self.code, self.family, format, address, steps.row, steps.col
            ),
            frame.addresses,
            geometry.steps,
        )

    def number(self, raw: Value, source: Format, target: Format | None = None) -> Value:
        """In the target's type, by default the sums', but still real if the source is."""
        accumulator = (target or self.formula.sums).with_parts(source.parts)
        result = self.formula.result.with_parts(source.parts)
        number = decode(self.family, raw, source)
        if result.is_half and not source.is_widened:
            return cast(self.family, number, source, result)
        return cast(self.family, number, source, accumulator)

    def load(self, matrix: Matrix, span: Span, *, zeroes_rest: bool = False) -> Value:
        return self.number(matrix.load(span, zeroes_rest=zeroes_rest), matrix.format)

    def broadcast(self, matrix: Matrix, part: int, width: int) -> Value:
        """One part of the first element, in each of `width` lanes."""
        single = matrix.format.with_parts(1)
        number = self.load(matrix._replace(format=single).moved(part * single.size), Span.whole(1))
        return number.shuffle([0] * width)

    def spread(self, a: Value, lanes: int) -> list[Value]:
        """Each part of a vector of a, lined up with a vector of b."""
        parts, copies = (x.format.parts for x in self.formula.factors)
        return [
            a.shuffle([lane * parts + part for lane in range(lanes) for _ in range(copies)])
            for part in range(parts)
        ]

    def weighted(self, b: Value, weights: Value) -> Value:
        copies = b.type.lanes // weights.type.lanes
        weights = weights.shuffle([lane // copies for lane in range(b.type.lanes)])
        return b - weights if self.formula.is_centred else self.multiply(b, weights)

    def zeros(self, lanes: int) -> Value:
        """An accumulator for `lanes` elements of b."""
        width = lanes * self.formula.factors[1].format.parts
        return self.code.constant(self.formula.sums.number.by(width), 0)

    def add(self, x: Value, y: Value) -> Value:
        return x | y if self.formula.accumulator.kind == "b" else x + y

    def multiply(self, x: Value, y: Value) -> Value:
        return x & y if self.formula.accumulator.kind == "b" else x * y

    def multiply_add(self, x: Value, y: Value, total: Value) -> Value:
        if self.formula.grouping:
            return self.formula.grouping.multiply_add(self.code, x, y, total)
        return self.fused(x, y, total)

    def fused(self, x: Value, y: Value, total: Value) -> Value:
        """Lane by lane, and in one instruction where the family has it."""
        if x.type.is_float and self.family.has_fma:
            return self.code.intrinsic(f"fma.{x.type.suffix}", x.type, x, y, total)
        return self.add(total, self.multiply(x, y))

    def total(self, terms: Sequence[Value]) -> Value:
        """Adds a power of two of terms, pairwise."""
        half = len(terms) // 2
        return self.add(self.total(terms[:half]), self.total(terms[half:])) if half else terms[0]

    def combine(self, by_part: Sequence[Value]) -> Value:
        """The sums of products, from the accumulators for each part of a."""
        a, b = self.formula.factors
        x = conjugate(by_part[0]) if b.is_conjugated else by_part[0]
        if a.format.parts == 1:
            return x
        if b.format.parts == 1:
            return interleave(x, -by_part[1] if a.is_conjugated else by_part[1])
        signs = a.is_conjugated == b.is_conjugated, a.is_conjugated
        return x + negated(swap_parts(by_part[1]), *signs)


def swap_parts(number: Value) -> Value:
    return number.shuffle([lane ^ 1 for lane in range(number.type.lanes)])


def negated(number: Value, real: bool, imag: bool) -> Value:
    """Flips the sign of those parts of a complex vector."""
    if real == imag:
        return -number if real else number
    whole = number.type.by(0)._replace(is_float=False)
    sign = 1 << whole.bits - 1
    bits = number.viewed_as(whole)
    signs = bits.like([sign * real, sign * imag] * (number.type.lanes // 2))
    return (bits ^ signs).viewed_as(number.type.by(0))


def conjugate(number: Value) -> Value:
    return negated(number, real=False, imag=True)
