"""What to compute, for any device: a stack of `alpha * a @ b + beta * c + bias`."""

import math
from typing import Any, NamedTuple, Self

from .call import Activation, Array, DType, Scale, span
from .operands import Operands
from .storage import Storage

# Axes as (length, stride), slowest first, that together make one of m, n and k.
Group = tuple[tuple[int, int], ...]

LONG_RUN = 32  # elements; then few vectors straddle the end of a run, whatever its length
_MIN_RUN_BYTES = 32


class Operand(NamedTuple):
    """A stack of matrices. Strides are in bytes; zero broadcasts.

    In a contraction, the rows or the columns may be a group of axes that no single stride
    describes. `row` or `col` is then the stride of the group's fastest axis.
    """

    slot: int  # the argument that holds it
    dtype: DType
    batch: tuple[int, ...]
    row: int
    col: int
    is_conjugated: bool = False
    storage: Storage | None = None  # of a Packed
    row_group: Group = ()
    col_group: Group = ()

    @property
    def T(self) -> Self:
        return self._replace(
            row=self.col, col=self.row, row_group=self.col_group, col_group=self.row_group
        )

    @property
    def is_packed(self) -> bool:
        return self.storage is not None

    @property
    def panels(self) -> Storage | None:
        """Its storage, unless strides describe it."""
        return self.storage if self.storage and self.storage.width else None

    @property
    def has_groups(self) -> bool:
        return bool(self.row_group or self.col_group)

    @property
    def has_dense_rows(self) -> bool:
        """Whether they can be read a vector at a time, or nearly so."""
        size = self.dtype.itemsize
        return self.col == size and (not self.col_group or _has_long_runs(self.col_group, size))

    @property
    def has_dense_columns(self) -> bool:
        size = self.dtype.itemsize
        return self.row == size and (not self.row_group or _has_long_runs(self.row_group, size))

    def is_laid_out_like(self, other: "Operand") -> bool:
        return (
            (self.dtype.itemsize, self.batch) == (other.dtype.itemsize, other.batch)
            and (self.row, self.row_group) == (other.row, other.row_group)
            and (self.col, self.col_group) == (other.col, other.col_group)
        )


def _has_long_runs(group: Group, itemsize: int) -> bool:
    length = group[-1][0]
    return length >= LONG_RUN or (length & -length) * itemsize >= _MIN_RUN_BYTES


NO_OPERANDS: Operands[Operand | None] = Operands.filled(None)


class Problem(NamedTuple):
    """A product, or without `b` the sum `alpha * a + beta * c + bias`.

    Operands that a zero scalar hides are None, so nothing can read them. Without `b`, k is 0.
    """

    a: Operand | None
    b: Operand | None
    c: Operand | None
    bias: Operand | None
    weights: Operand | None  # a column, which scales the rows of b; in a sum, it scales a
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
    overwritten: int = 0  # bit `slot`: that argument starts where `out` does
    a_is_b: bool = False  # those two arguments start at the same address
    is_symmetric: bool = False  # a is b's transpose or adjoint, and nothing spoils the symmetry
    is_gram: bool = False  # and the diagonal must be real, whatever the values
    is_transposed: bool = False

    @classmethod
    def step(cls, out: Operand, batch: tuple[int, ...], m: int, n: int, dtype: DType) -> Self:
        """One step of a contraction, as yet without inputs. The chain allocates its result."""
        return cls(
            **NO_OPERANDS._replace(out=out)._asdict(),
            batch=batch,
            m=m,
            n=n,
            k=0,
            alpha=Scale.ONE,
            beta=Scale.ONE,
            activation=Activation.NONE,
            dtype=dtype,
            result=Array(out.dtype, (), ()),
        )

    @property
    def operands(self) -> Operands[Operand | None]:
        return Operands(self.a, self.b, self.c, self.bias, self.weights, self.out)

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.batch)

    @property
    def has_groups(self) -> bool:
        return any(x and (x.row_group or x.col_group) for x in self.operands)

    @property
    def is_quantized(self) -> bool:
        """Then b holds int8, and `weights` is a row, which scales its columns."""
        return bool(self.b and self.b.storage and self.b.storage.is_quantized)

    @property
    def factors(self) -> tuple[Operand, Operand]:
        assert self.a and self.b
        return self.a, self.b

    def with_operands(self, operands: Operands[Operand | None], **changes: Any) -> Self:
        return self._replace(**operands._asdict(), **changes)

    @property
    def T(self) -> Self:
        """The same problem with rows and columns exchanged."""
        flipped = self.operands.map(lambda x: x and x.T)
        return self.with_operands(
            flipped._replace(a=flipped.b, b=flipped.a, weights=self.weights) if self.b else flipped,
            m=self.n,
            n=self.m,
            is_transposed=not self.is_transposed,
        )

    def span(self, operand: Operand, rows: int, cols: int) -> tuple[int, int]:
        strides = (*operand.batch, operand.row, operand.col)
        return span((*self.batch, rows, cols), strides, operand.dtype.itemsize)

    def is_out(self, operand: Operand | None) -> bool:
        """Whether each element of the operand is the same element of `out`."""
        if operand is None or not self.overwritten >> operand.slot & 1:
            return False
        return operand.is_laid_out_like(self.out)
