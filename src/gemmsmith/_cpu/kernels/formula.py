"""All that a kernel knows of a problem besides its sizes: types, scalars and activation."""

from typing import NamedTuple

from ..._call import Activation, Scale
from ..._problem import Operand, Problem
from .formats import Format, format_of
from .groupings import Grouping


class Input(NamedTuple):
    format: Format
    is_conjugated: bool = False

    @classmethod
    def of(cls, operand: Operand | None) -> "Input | None":
        return operand and cls(format_of(operand.dtype), operand.is_conjugated)


class Formula(NamedTuple):
    a: Input | None
    b: Input | None
    c: Input | None
    bias: Input | None
    weights: Input | None
    out: Format
    result: Format  # inputs are rounded to this, and so is the result before it is cast to out's
    accumulator: Format
    alpha: Scale
    beta: Scale
    activation: Activation
    working: Format | None = None  # of the sums, where one other than the accumulator's is exact
    grouping: Grouping | None = None

    @classmethod
    def of(cls, problem: Problem) -> "Formula":
        a, b, c, bias, weights = map(Input.of, problem.operands[:-1])
        result = format_of(problem.dtype)
        return cls(
            *(a, b, c, bias, weights),
            out=format_of(problem.out.dtype),
            result=result,
            accumulator=_accumulator(result, is_product=b is not None),
            alpha=_needed(problem.alpha) if a else Scale.ONE,
            beta=_needed(problem.beta) if c else Scale.ONE,
            activation=problem.activation,
        )

    @property
    def factors(self) -> tuple[Input, Input]:
        assert self.a and self.b
        return self.a, self.b

    @property
    def sums(self) -> Format:
        """Of `a @ b`, which stays real when both are, whatever the result is."""
        a, b = self.factors
        return (self.working or self.accumulator).with_parts(max(a.format.parts, b.format.parts))

    def for_packing(self) -> "Formula":
        """Without all that a copy of b does not depend on, so that more problems share a packer."""
        b = Input(self.factors[1].format)
        unscaled = self._replace(alpha=Scale.ONE, beta=Scale.ONE, activation=Activation.NONE)
        return unscaled._replace(a=b, b=b, c=None, bias=None, out=self.result)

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


def _needed(scale: Scale) -> Scale:
    return Scale.REAL if scale is Scale.WHOLE else scale
