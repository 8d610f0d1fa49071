"""Generates the epilogue: sums wait as partial results, or go through its steps to its sink."""

from collections.abc import Callable
from typing import NamedTuple

from ..._core.call import Scale
from ..._core.operands import OUT, WEIGHTS, A
from ..._core.storage import GROUP, SCALES
from ..jit.values import F64, I64, Index, Value, times
from .abi import Box, Frame, Scalar
from .activations import activate
from .arithmetic import Arithmetic, conjugate, negated, swap_parts
from .formats import Format, cast, encode, format_of
from .formula import Activate, Add, Dequantize, Formula, Multiply, MultiplyBy
from .memory import Matrix, Span

PARTIAL = OUT + 1  # the partial sums' key in `Results`


class Results(dict[int, Matrix]):
    """The matrices that have an element for each of the result's, by role."""

    def at(self, i: Index, j: Index = 0) -> "Results":
        return Results({role: x.at(i, j) for role, x in self.items()})


class Sums(NamedTuple):
    """One vector of sums of products, and where it belongs."""

    vector: Value
    place: Results
    span: Span
    exists: Value | bool  # False in the spare rows of a tile at the edge
    squares: Value | None = None  # of the columns' norms, where a tile of dots has summed them


def partial_format(formula: Formula, is_wide: bool) -> Format:
    return formula.sums._replace(bits=64) if is_wide else formula.sums


class Finisher:
    """Multiplies and adds apart, never fused, so that every kernel gives a result the same bits."""

    _sink_roles: tuple[int, ...] = OUT, PARTIAL

    def __init__(self, math: Arithmetic, frame: Frame, box: Box, is_wide: bool = False) -> None:
        self._math, self._frame, self._box = math, frame, box
        formula = math.formula
        self._partial = partial_format(formula, is_wide) if formula.operands.b else formula.out
        self.steps = [*box.geometry.steps, box.partial_steps]  # by the keys of `Results`

    def results(self, item: Index) -> Results:
        """Of one product in the stack."""
        math, steps = self._math, self._box.partial_steps
        address = math.code.integer(self._box.partial)
        partial = Matrix(math.code, math.family, self._partial, address, steps.row, steps.col)
        matrices = [*math.matrices(self._frame, self._box.geometry), partial]
        if Dequantize(WEIGHTS) in math.formula.epilogue.steps:
            matrices[WEIGHTS] = matrices[WEIGHTS]._replace(format=format_of(SCALES))
        if math.formula.rounds_a:
            ends = matrices[A].at(0, (self._box.geometry.k + (GROUP - 1)) // GROUP + 1)
            matrices[A] = ends._replace(format=math.formula.accumulator, col=0)
        return Results(
            (role, matrices[role].moved(times(item, self.steps[role].batch)))
            for role in (*math.formula.epilogue.roles, *self._sink_roles)
        )

    def deliver(self, tile: list[Sums]) -> None:
        """Adds any earlier terms, then stores the sums as partial results or finishes them."""
        code, box = self._math.code, self._box
        totals = [code.variable(x.vector.to(self._partial.number)) for x in tile]
        work = list(zip(totals, tile, strict=True))
        if box.resumes != 0:
            with code.when(box.resumes > 0):
                for total, x in work:
                    total.value = self._math.add(x.place[PARTIAL].load(x.span), total.value)
        if box.finishes != 1:
            with code.when(box.finishes < 1):
                for total, x in work:
                    with code.when(x.exists):
                        x.place[PARTIAL].store(total.value, x.span)
        if box.finishes != 0:
            with code.when(box.finishes > 0):
                for total, x in work:
                    with code.when(x.exists):
                        self.finish_sums(total.value, x.place, x.span)
        code.forget(totals)

    def finish_sums(self, sums: Value, place: Results, span: Span) -> None:
        math, formula = self._math, self._math.formula
        total = cast(math.family, sums, formula.sums, formula.accumulator)
        place[OUT].store(self.evaluate(total, lambda role: place[role].load(span), span), span)

    def term(self, raw: Value, role: int) -> Value:
        """A raw vector of that operand, in the accumulator's type."""
        math, accumulator = self._math, self._math.formula.accumulator
        source = math.formula.operands[role]
        assert source
        number = math.number(raw, source.format, accumulator)
        number = conjugate(number) if source.is_conjugated else number
        return cast(math.family, number, accumulator.with_parts(source.format.parts), accumulator)

    def evaluate(self, total: Value | None, load: Callable[[int], Value], span: Span) -> Value:
        """Applies the steps, and returns the vector as `out` stores it. `load` takes a role."""
        math, formula, frame = self._math, self._math.formula, self._frame
        width = span.lanes * formula.accumulator.parts
        zeros = math.code.constant(formula.accumulator.number.by(width), 0)
        for step in formula.epilogue.steps:
            match step:
                case Multiply(alpha):
                    assert total is not None
                    total = self._scaled(total, alpha, frame.alpha)
                case MultiplyBy(role):
                    assert total is not None
                    total = self._multiplied(total, load(role), role)
                case Dequantize(role):
                    assert total is not None
                    total = math.weighted(total, load(role).to(formula.accumulator.number))
                case Add(role, Scale.MINUS_ONE) if total is not None:
                    total -= self.term(load(role), role)
                case Add(role, beta):
                    term = self._scaled(self.term(load(role), role), beta, frame.beta)
                    # Adding to zeros would lose the sign of a negative zero.
                    total = term if total is None else math.add(total, term)
                case Activate(activation):
                    total = activate(activation, zeros if total is None else total, math.fused)
        total = zeros if total is None else total
        if formula.out._replace(is_swapped=False) == formula.result:
            # `accelerate` reports a product's errors, and takes no sum of halves.
            is_product = formula.operands.b is not None
            return encode(math.family, total, formula.accumulator, formula.out, is_product)
        rounded = cast(math.family, total, formula.accumulator, formula.result)
        return encode(math.family, rounded, formula.result, formula.out)

    def _multiplied(self, total: Value, raw: Value, role: int) -> Value:
        math, source = self._math, self._math.formula.operands[role]
        assert source
        factor = math.number(raw, source.format, math.formula.accumulator)
        if source.format.parts == 1:
            return math.weighted(total, factor)
        real, imag = (
            factor.shuffle([x & -2 | part for x in range(total.type.lanes)]) for part in (0, 1)
        )
        crossed = swap_parts(total) * imag
        return total * real + negated(crossed, not source.is_conjugated, source.is_conjugated)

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
