"""What happens to sums of products while they are in registers: scale, add, activate, store."""

from typing import NamedTuple

from ..._call import Scale
from ..jit.values import F64, I64, Index, Value, times
from .abi import Box, Frame, Scalar
from .activations import activate
from .arithmetic import Arithmetic, conjugate, negated, swap_parts
from .formats import Format, cast, encode
from .formula import Formula, Input
from .memory import Matrix, Span


class Results(NamedTuple):
    """The matrices that have an element for each of the result's."""

    c: Matrix
    bias: Matrix
    out: Matrix
    partial: Matrix

    def at(self, i: Index, j: Index = 0) -> "Results":
        return Results(*(x.at(i, j) for x in self))


def partial_format(formula: Formula, is_wide: bool) -> Format:
    return formula.sums._replace(bits=64) if is_wide else formula.sums


class Epilogue:
    """Multiplies and adds apart, so that a result has the same bits from every kernel."""

    def __init__(self, math: Arithmetic, frame: Frame, box: Box, is_wide: bool = False) -> None:
        self._math, self._frame, self._box = math, frame, box
        formula = math.formula
        self._partial = partial_format(formula, is_wide) if formula.b else formula.out

    def results(self, item: Index) -> Results:
        """Of one product in the stack."""
        math, box = self._math, self._box
        _, _, c, bias, _, out = math.matrices(self._frame, box.geometry)
        address = math.code.integer(box.partial)
        partial = Matrix(math.code, math.family, self._partial, address, *box.partial_steps[1:])
        steps = box.geometry.c, box.geometry.bias, box.geometry.out, box.partial_steps
        pairs = zip((c, bias, out, partial), steps, strict=True)
        return Results(*(x.moved(times(item, step.batch)) for x, step in pairs))

    def deliver(self, sums: list[tuple[Value, Results, Span, Value | bool]]) -> None:
        """Takes each vector of sums with its place, its span and whether it exists."""
        code, box, number = self._math.code, self._box, self._partial.number
        totals = [code.variable(x.to(number)) for x, *_ in sums]
        work = list(zip(totals, sums, strict=True))
        if box.resumes != 0:
            with code.when(box.resumes > 0):
                for total, (_, place, span, _) in work:
                    total.value = self._math.add(place.partial.load(span), total.value)
        if box.finishes != 1:
            with code.when(box.finishes < 1):
                for total, (_, place, span, exists) in work:
                    with code.when(exists):
                        place.partial.store(total.value, span)
        if box.finishes != 0:
            with code.when(box.finishes > 0):
                for total, (_, place, span, exists) in work:
                    with code.when(exists):
                        self.finish_sums(total.value, place, span)
        code.forget(totals)

    def finish_sums(self, sums: Value, place: Results, span: Span) -> None:
        math, formula = self._math, self._math.formula
        first = cast(math.family, sums, formula.sums, formula.accumulator)
        c = place.c.load(span) if formula.c else None
        place.out.store(self.evaluate(first, c, place.bias, span), span)

    def term(self, raw: Value, source: Input) -> Value:
        math, accumulator = self._math, self._math.formula.accumulator
        number = math.number(raw, source.format, accumulator)
        number = conjugate(number) if source.is_conjugated else number
        return cast(math.family, number, accumulator.with_parts(source.format.parts), accumulator)

    def evaluate(self, first: Value | None, c: Value | None, bias: Matrix, span: Span) -> Value:
        """`activation(alpha * first + beta * c + bias)`, raw in out's format. `c` is raw too."""
        math, formula, frame = self._math, self._math.formula, self._frame
        total = None if first is None else self._scaled(first, formula.alpha, frame.alpha)
        if formula.c and c is not None:
            c = self.term(c, formula.c)
            if formula.beta is Scale.MINUS_ONE and total is not None:
                total -= c
            else:
                total = self._added(total, self._scaled(c, formula.beta, frame.beta))
        if formula.bias:
            total = self._added(total, self.term(bias.load(span), formula.bias))
        if total is None:
            width = span.lanes * formula.accumulator.parts
            total = math.code.constant(formula.accumulator.number.by(width), 0)
        total = activate(formula.activation, total)
        if formula.out._replace(is_swapped=False) == formula.result:
            return encode(math.family, total, formula.accumulator, formula.out)
        rounded = cast(math.family, total, formula.accumulator, formula.result)
        return encode(math.family, rounded, formula.result, formula.out)

    def _added(self, total: Value | None, term: Value) -> Value:
        return term if total is None else self._math.add(total, term)

    def _scaled(self, number: Value, kind: Scale, scalar: Scalar) -> Value:
        if kind in (Scale.ONE, Scale.MINUS_ONE):
            return number if kind is Scale.ONE else -number

        def factor(word: Value) -> Value:
            bits = word.splat(1).viewed_as(F64 if number.type.is_float else I64)
            return bits.to(number.type.by(0)).shuffle([0] * number.type.lanes)

        scaled = number * factor(scalar.real if number.type.is_float else scalar.whole)
        if kind is Scale.COMPLEX:
            scaled += swap_parts(number) * negated(factor(scalar.imag), real=True, imag=False)
        return scaled
