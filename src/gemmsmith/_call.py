"""A call as the C runtime reports it. The numbers here are repeated in runtime.h."""

from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

DType = np.dtype[Any]

A, B, C, BIAS, WEIGHTS, OUT = range(6)
SLOT_NAMES = ("a", "b", "c", "bias", "weights", "out")
CONJUGATED, PACKED, LABELLED, HERMITIAN = 1, 2, 4, 8
STORED_PANEL_BYTES = 256  # a row of one of gs.pack's panels: four of the widest vectors
A_IS_B = 1 << len(SLOT_NAMES)
C_IS_HERMITIAN = A_IS_B << 2
_COMPLEX_TYPED = 8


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
    GELU = 2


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
    def operands(self) -> tuple[Any, ...]:
        return self[1 : 1 + len(SLOT_NAMES)]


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

    def __str__(self) -> str:
        kind = {CONJUGATED: "conjugated ", PACKED: "packed "}.get(self.flags, "")
        return f"{kind}{self.dtype} of shape {self.shape} and strides {self.strides}"


class Call(NamedTuple):
    """Everything that a plan may depend on: no address, and no scalar's value."""

    function: Function
    arrays: tuple[Array | None, ...]  # by slot
    alpha: Scale
    beta: Scale
    has_complex_scalar: bool
    activation: Activation
    dtype: DType | None
    aliases: int  # bit `slot`: that input starts where `out` does; also A_IS_B, C_IS_HERMITIAN
    threads: int
    kernel: int

    @classmethod
    def from_runtime(cls, description: tuple[Any, ...]) -> Self:
        function, arrays, alpha, beta, activation, *rest = description
        return cls(
            Function(function),
            tuple(array and Array.of(*array) for array in arrays),
            Scale(alpha & ~_COMPLEX_TYPED),
            Scale(beta & ~_COMPLEX_TYPED),
            bool((alpha | beta) & _COMPLEX_TYPED),
            Activation(activation),
            *rest,
        )
