"""What to compute, for any device: a stack of `alpha * a @ b + beta * c + bias`."""

import math
from typing import Any, NamedTuple, Self

from .call import Activation, Array, DType, Scale, span
from .operands import Operands


class Operand(NamedTuple):
    """A stack of matrices. Strides are in bytes; zero broadcasts."""

    slot: int  # the argument that holds it
    dtype: DType
    batch: tuple[int, ...]
    row: int
    col: int
    is_conjugated: bool = False
    is_packed: bool = False

    @property
    def T(self) -> Self:
        return self._replace(row=self.col, col=self.row)

    @property
    def has_dense_rows(self) -> bool:
        return self.col == self.dtype.itemsize

    @property
    def has_dense_columns(self) -> bool:
        return self.row == self.dtype.itemsize

    def is_laid_out_like(self, other: "Operand") -> bool:
        same_size = self.dtype.itemsize == other.dtype.itemsize
        return same_size and (self.batch, self.row, self.col) == (other.batch, other.row, other.col)


NO_OPERANDS: Operands[Operand | None] = Operands.filled(None)


class Problem(NamedTuple):
    """A product, or without `b` the sum `alpha * a + beta * c + bias`.

    Operands that a zero scalar hides are None, so nothing can read them. Without `b`, k is 0.
    """

    a: Operand | None
    b: Operand | None
    c: Operand | None
    bias: Operand | None
    weights: Operand | None  # a column, which scales the rows of b
    out: Operand
    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    alpha: Scale
    beta: Scale
    activation: Activation
    dtype: DType  # computed in this type, then cast to out's
    result: Array  # `out` as the caller sees it
    aliases: int  # bit `slot`: that argument starts where `out` does
    is_symmetric: bool = False  # a is b's transpose or adjoint, and nothing spoils the symmetry
    is_gram: bool = False  # and the diagonal must be real, whatever the values
    is_transposed: bool = False

    @property
    def operands(self) -> Operands[Operand | None]:
        return Operands(self.a, self.b, self.c, self.bias, self.weights, self.out)

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.batch)

    @property
    def factors(self) -> tuple[Operand, Operand]:
        assert self.a and self.b
        return self.a, self.b

    def with_operands(self, operands: Operands[Operand | None], **changes: Any) -> Self:
        return self._replace(**operands._asdict(), **changes)

    @property
    def T(self) -> Self:
        """The same problem with rows and columns exchanged."""
        flipped = self.operands.map(lambda x: x and x.T)._replace(weights=self.weights)
        return self.with_operands(
            flipped._replace(a=flipped.b, b=flipped.a) if self.b else flipped,
            m=self.n,
            n=self.m,
            is_transposed=not self.is_transposed,
        )

    def span(self, operand: Operand, rows: int, cols: int) -> tuple[int, int]:
        strides = (*operand.batch, operand.row, operand.col)
        return span((*self.batch, rows, cols), strides, operand.dtype.itemsize)

    def is_out(self, operand: Operand | None) -> bool:
        """Whether each element of the operand is the same element of `out`."""
        if operand is None or not self.aliases >> operand.slot & 1:
            return False
        return operand.is_laid_out_like(self.out)
