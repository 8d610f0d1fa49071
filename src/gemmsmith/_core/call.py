"""A call as the C runtime reports it. The runtime's header is generated from these numbers."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _runtime
from .operands import SLOT_NAMES, Operands

DType = np.dtype[Any]

# Flags of an operand.
CONJUGATED, PACKED, LABELLED, HERMITIAN = 1, 2, 4, 8
QUANTIZED, ROUNDS_ROWS = 16, 32  # of a Packed: it holds int8; and a is rounded to int8 too
# Among a call's aliases, after a bit for each slot.
# BULKY marks a product from NumPy whose sizes are all those that a BLAS is tuned for.
A_IS_B, FROM_NUMPY, C_IS_HERMITIAN, BULKY = (1 << len(SLOT_NAMES) + bit for bit in range(4))
NORMWISE = 1 << 8  # added to a kernel family's index, so that both are part of every cache key
COMPLEX_TYPED = 8  # added to the Scale of a scalar whose type is complex, whatever its value


class Function(IntEnum):
    MATMUL = 0
    GEMM = 1
    GRAM = 2
    GEAM = 3
    ADD = 4
    SUBTRACT = 5

    def __str__(self) -> str:
        return self.name.lower()


class Scale(IntEnum):
    """All that a plan knows about alpha or beta."""

    ZERO = 0
    ONE = 1
    MINUS_ONE = 2
    WHOLE = 3
    REAL = 4
    COMPLEX = 5


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    GELU = 2  # the tanh form
    GELU_ERF = 3
    SILU = 4
    SIGMOID = 5
    TANH = 6


class SizeClass(IntEnum):
    """A small call first borrows a program that serves every size of its class."""

    LARGE = 0
    SMALL = 1
    SMALL_DOTS = 2  # and that program sums along its vectors, so in another order


class Arguments(NamedTuple):
    """The objects that the caller passed, by name."""

    function: int
    a: Any
    b: Any = None
    c: Any = None
    bias: Any = None
    weights: Any = None
    out: Any = None
    alpha: Any = 1
    beta: Any = 1
    activation: Any = None
    dtype: Any = None
    axes: Any = None
    order: Any = None
    casting: Any = None

    @property
    def operands(self) -> Operands[Any]:
        return Operands.of((self.a, self.b, self.c, self.bias, self.weights, self.out))


def span(shape: Iterable[int], strides: Iterable[int], itemsize: int) -> tuple[int, int]:
    """The first byte that an array touches and the one past its last, from its address."""
    reaches = [max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True)]
    return sum(x for x in reaches if x < 0), sum(x for x in reaches if x > 0) + itemsize


class Array(NamedTuple):
    """An array without its memory. Strides are in bytes, and zero along axes of length one."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    flags: int = 0

    @classmethod
    def of(
        cls, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], flags: int = 0
    ) -> Self:
        steps = tuple(step if size > 1 else 0 for size, step in zip(shape, strides, strict=True))
        return cls(dtype, shape, steps, flags)

    @property
    def span(self) -> tuple[int, int]:
        return span(self.shape, self.strides, self.dtype.itemsize)

    def __str__(self) -> str:
        names = (QUANTIZED, "quantised "), (PACKED, "packed "), (CONJUGATED, "conjugated ")
        kind = next((name for flag, name in names if self.flags & flag), "")
        return f"{kind}{self.dtype} of shape {self.shape} and strides {self.strides}"


class Call(NamedTuple):
    """Everything that a plan may depend on: no address, and no scalar's value."""

    function: Function
    arrays: Operands[Array | None]
    alpha: Scale = Scale.ONE
    beta: Scale = Scale.ONE
    has_complex_scalar: bool = False
    activation: Activation = Activation.NONE
    dtype: DType | None = None
    aliases: int = 0  # bit `slot`: that input starts where `out` does; also A_IS_B, C_IS_HERMITIAN
    threads: int = 1
    kernel: int = 0  # see NORMWISE
    size_class: SizeClass = SizeClass.LARGE

    @classmethod
    def of(cls, arguments: Arguments) -> Self:
        """For NumPy arrays, under the settings in force."""
        return cls.from_runtime(_runtime.describe(arguments))

    @classmethod
    def from_runtime(cls, description: tuple[Any, ...]) -> Self:
        function, arrays, alpha, beta, activation, *rest, size_class = description
        return cls(
            Function(function),
            Operands.of(array and Array.of(*array) for array in arrays),
            Scale(alpha & ~COMPLEX_TYPED),
            Scale(beta & ~COMPLEX_TYPED),
            bool((alpha | beta) & COMPLEX_TYPED),
            Activation(activation),
            *rest,
        )._replace(size_class=SizeClass(size_class))
