"""All that a kernel knows of a problem besides its sizes: its types and its epilogue."""

from dataclasses import dataclass
from typing import NamedTuple

from ..._core.call import Activation, Scale
from ..._core.operands import BIAS, WEIGHTS, A, C, Operands
from ..._core.problem import Operand, Problem
from ..._core.search import Metric
from .formats import Format, format_of
from .groupings import Grouping


class Input(NamedTuple):
    format: Format
    is_conjugated: bool = False

    @classmethod
    def of(cls, operand: Operand | None) -> "Input | None":
        return operand and cls(format_of(operand.dtype), operand.is_conjugated)


# Not named tuples: kernels are cached by equality, and those equal any with the same numbers.
@dataclass(frozen=True)
class Multiply:
    """Scales the total by alpha."""

    alpha: Scale


@dataclass(frozen=True)
class MultiplyBy:
    """Scales the total by an operand that has an element for each result."""

    role: int


@dataclass(frozen=True)
class Dequantize:
    """Scales the total by the weights, a row of float32; or by the scale after each row of a."""

    role: int


@dataclass(frozen=True)
class Add:
    """Adds an operand that has an element for each result, scaled by beta."""

    role: int
    beta: Scale = Scale.ONE


@dataclass(frozen=True)
class Activate:
    activation: Activation


class Store(NamedTuple):
    """Rounds the total to the result's type, and writes it to `out` in this format."""

    format: Format


class KeepBest(NamedTuple):
    """Stores nothing, but offers each row's likely totals to its shortlist of the best k."""

    format: Format
    metric: Metric
    tile_cols: int


Step = Multiply | MultiplyBy | Dequantize | Add | Activate


class Epilogue(NamedTuple):
    """What happens to a sum of products while it is in registers."""

    steps: tuple[Step, ...]
    sink: Store | KeepBest

    @classmethod
    def of(cls, problem: Problem) -> "Epilogue":
        steps: list[Step] = []
        if problem.is_quantized:
            steps.append(Dequantize(WEIGHTS))
        if problem.weights and not problem.b:
            steps.append(MultiplyBy(WEIGHTS))
        if problem.a and problem.alpha is not Scale.ONE:
            steps.append(Multiply(_as_compiled(problem.alpha)))
        if problem.c:
            steps.append(Add(C, _as_compiled(problem.beta)))
        if problem.bias:
            steps.append(Add(BIAS))
        if problem.activation is not Activation.NONE:
            steps.append(Activate(problem.activation))
        return cls(tuple(steps), Store(format_of(problem.out.dtype)))

    @property
    def roles(self) -> list[int]:
        """Of the operands that the steps read."""
        return [step.role for step in self.steps if isinstance(step, Add | MultiplyBy | Dequantize)]


class Formula(NamedTuple):
    operands: Operands[Input | None]
    result: Format  # inputs are rounded to this, and so is the result before it is cast to out's
    accumulator: Format
    epilogue: Epilogue
    working: Format | None = None  # of the sums, where one other than the accumulator's is exact
    grouping: Grouping | None = None
    is_centred: bool = False  # the weights are subtracted from b's rows, and do not scale them

    @classmethod
    def of(cls, problem: Problem) -> "Formula":
        result = format_of(problem.dtype)
        accumulator = _accumulator(result, is_product=problem.b is not None)
        formula = cls(problem.operands.map(Input.of), result, accumulator, Epilogue.of(problem))
        return formula.with_operands(weights=None) if problem.is_quantized else formula

    @property
    def factors(self) -> tuple[Input, Input]:
        a, b = self.operands.a, self.operands.b
        assert a and b
        return a, b

    @property
    def out(self) -> Format:
        return self.epilogue.sink.format

    @property
    def rounds_a(self) -> bool:
        """To int8, a row at a time."""
        return Dequantize(A) in self.epilogue.steps

    @property
    def sums(self) -> Format:
        """Of `a @ b`, which stays real when both are, whatever the result is."""
        a, b = self.factors
        return (self.working or self.accumulator).with_parts(max(a.format.parts, b.format.parts))

    @property
    def packed_b(self) -> Format:
        return self.converted(self.factors[1]).format

    def with_operands(self, **operands: Input | None) -> "Formula":
        return self._replace(operands=self.operands._replace(**operands))

    def for_packing(self) -> "Formula":
        """Without all that a copy of b does not depend on, so that more problems share a packer."""
        b = Input(self.factors[1].format)
        copying = self.with_operands(a=b, b=b, c=None, bias=None, out=None)
        return copying._replace(epilogue=Epilogue((), Store(self.result)))

    def converted(self, operand: Input) -> Input:
        """The operand once it has been copied in the form that the arithmetic uses."""
        return Input(
            (self.working or self.accumulator).with_parts(operand.format.parts),
            operand.is_conjugated,
        )

    def converts(self, factor: Input) -> bool:
        """Whether loading an element of it takes more than a load."""
        stored, used = factor.format, self.converted(factor).format
        is_same = (stored.raw, stored.is_swapped) == (used.raw, False) and stored.kind != "b"
        return not is_same or used.is_widened or self.grouping is not None


def _accumulator(result: Format, is_product: bool) -> Format:
    if result.is_half:
        return Format("f", 32, is_widened=True)
    if result.kind in "iu":
        # Sign makes no difference to sums that wrap, and no CPU multiplies vectors of bytes well.
        return Format("i", max(result.bits, 16 if is_product else 8))
    return result


def _as_compiled(scale: Scale) -> Scale:
    """Whole and fractional scalars share their code."""
    return Scale.REAL if scale is Scale.WHOLE else scale
