"""A call as the C runtime reports it. The runtime's header is generated from these numbers."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _runtime
from .operands import Operands

DType = np.dtype[Any]

# Flags of an operand.
CONJUGATED, PACKED, LABELLED, HERMITIAN = 1, 2, 4, 8
QUANTIZED, ROUNDS_ROWS = 16, 32  # of a Packed: it holds int8; and a is rounded to int8 too
COMPLEX_TYPED = 8  # added to the Scale of a scalar whose type is complex, whatever its value


class Function(IntEnum):
    """The operations whose arguments the runtime reads itself, into the slots of `Operands`."""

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
    """A small call adds in the order of one kernel, which serves all the sizes of its class."""

    LARGE = 0
    SMALL = 1
    SMALL_DOTS = 2  # and that kernel sums along its vectors, so in another order


class Heat(IntEnum):
    """Planning takes longer than a small call, and compiling far longer, so a shape earns each."""

    NEW = 0  # a template for its whole bucket will do
    WARM = 1  # worth a plan of its own, on kernels that take their sizes at run time
    HOT = 2  # worth compiling its sizes in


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
    """Any operation, with all that its plan may depend on: no address, and no scalar's value."""

    kind: str  # the name of a Function, or else the first item of `spec`
    inputs: tuple[Any, ...]  # each an Array, or None in a slot that a Function leaves empty
    outputs: tuple[Array | None, ...] = (None,)  # the last may be None, for the plan to lay out
    spec: Any = None  # unless it is a Function: the arguments that are not arrays
    alpha: Scale = Scale.ONE
    beta: Scale = Scale.ONE
    has_complex_scalar: bool = False
    activation: Activation = Activation.NONE
    dtype: DType | None = None
    overwritten: int = 0  # a bit for each of a Function's inputs that starts where `out` does
    a_is_b: bool = False  # they start at the same address
    c_is_hermitian: bool = False
    is_from_numpy: bool = False  # it came through a hook, and may be declined
    is_bulky: bool = False  # and all its sizes are those that a BLAS is tuned for
    is_normwise: bool = False
    threads: int = 1
    kernel: int = 0  # the family's place among those that this CPU can run
    size_class: SizeClass = SizeClass.LARGE
    upper_bound: "Call | None" = None  # of its bucket, if that is a fine one
    placement: Any = None  # on a GPU: what `Placement.from_runtime` reads

    @classmethod
    def of(cls, arguments: Arguments) -> "Call":
        """For NumPy arrays, under the settings in force."""
        return cls.from_runtime(_runtime.describe(arguments))

    @classmethod
    def from_runtime(cls, description: tuple[Any, ...]) -> "Call":
        function, spec, described, inputs, scalars, overwritten, flags, *rest = description
        (alpha, beta, activation, dtype), (options, size_class, upper, placement) = scalars, rest
        arrays = tuple(x and Array.of(*x) for x in described)
        if spec is None:
            kind = str(Function(function))
        else:  # of an einsum without options, the runtime passes only the subscripts
            kind = "einsum" if isinstance(spec, str | bytes) else spec[0]
        return cls._make(
            (
                *(kind, arrays[:inputs], arrays[inputs:], spec),
                *(Scale(alpha & ~COMPLEX_TYPED), Scale(beta & ~COMPLEX_TYPED)),
                *(bool((alpha | beta) & COMPLEX_TYPED), Activation(activation), dtype),
                *(overwritten, *map(bool, flags), *options, SizeClass(size_class)),
                *(upper and cls.from_runtime(upper), placement),
            )
        )

    @property
    def out(self) -> Array | None:
        return self.outputs[-1]

    @property
    def arrays(self) -> Operands[Array | None]:
        """Of a Function, by slot."""
        return Operands.of((*self.inputs, self.out))


# Takes what `Call.from_runtime` reads, and a Heat.
Planner = Callable[[tuple[Any, ...], int], _runtime.Program]
