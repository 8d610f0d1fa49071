"""Calls into CUDA's libraries, written down so that the C runtime can repeat them.

Every argument of those libraries fits in 64 bits. The runtime works each out as a constant offset
from a base that only the call knows, such as an operand's address or the stream. Its header is
generated from this file.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from .._core.call import DType, Scale

# Tensor cores and vector loads need no more, and telling more apart would multiply plans.
FULL_ALIGNMENT = 16
MAX_ARGUMENTS = 16  # cublasLtMatmul's
MAX_ARGUMENT_VALUES = 32  # the arguments themselves, and the values that they point to


class Base(IntEnum):
    """Indexes the table of values that the runtime fills in for each call."""

    NOTHING = 0
    SCRATCH = 1
    STREAM = 2
    VALUES = 3  # the address of this library call's own argument values
    ALPHA = 4  # a ScalarArguments
    BETA = 8
    FIRST_OPERAND = 12  # the operands' addresses, of which the last is the result's


class Relative(NamedTuple):
    """An address or a number that is known only at the call: its base plus the offset."""

    base: int
    offset: int = 0


class PointerTo(NamedTuple):
    """An argument that is the address of these values, which last until the call returns."""

    values: Sequence["Argument"]


Argument = int | Relative | PointerTo
NOWHERE, STREAM = Relative(Base.NOTHING), Relative(Base.STREAM)


class ScalarArguments(NamedTuple):
    """The bits of alpha or beta in every form that a library or a kernel takes."""

    real: int | Relative = 0
    imag: int | Relative = 0
    whole: int | Relative = 0  # wrapped to 64 bits
    singles: int | Relative = 0  # both parts as float32

    def as_type(self, dtype: DType) -> PointerTo:
        """A narrower or a real type reads only the first bytes."""
        if dtype.kind == "i":
            return PointerTo([self.whole])
        return PointerTo([self.real, self.imag] if dtype.char in "dD" else [self.singles])


class ContextSwitch(NamedTuple):
    """The addresses of cuCtxGetCurrent and cuCtxSetCurrent, and the context that a call needs."""

    get_current: int = 0
    set_current: int = 0
    context: int = 0


_FIXED_VALUES = {Scale.ZERO: 0, Scale.ONE: 1, Scale.MINUS_ONE: -1}


def scalar_arguments(base: Base, kind: Scale) -> ScalarArguments:
    """The call's alpha or beta, unless its kind fixes its value."""
    if (value := _FIXED_VALUES.get(kind)) is None:
        return ScalarArguments._make(
            Relative(base + i) for i in range(len(ScalarArguments._fields))
        )
    real, singles = struct.unpack("QQ", struct.pack("dff", value, value, 0))
    return ScalarArguments(real=real, whole=value, singles=singles)


def operand_address(index: int) -> Relative:
    return Relative(Base.FIRST_OPERAND + index)


def packed(values: Sequence[int]) -> bytes:
    return struct.pack(f"{len(values)}Q", *(value % 2**64 for value in values))


def encoded(function: int, arguments: Sequence[Argument]) -> bytes:
    """The function's address, the number of values, and then each one's base and offset."""
    pending = [*arguments, *[0] * (MAX_ARGUMENTS - len(arguments))]
    values: list[Relative] = []
    for argument in pending:  # which grows by what its pointers point to
        if isinstance(argument, PointerTo):
            values.append(Relative(Base.VALUES, 8 * len(pending)))
            # An even number of values keeps a complex128 aligned.
            pending += [*argument.values, *[0] * (len(argument.values) % 2)]
        else:
            values.append(
                argument if isinstance(argument, Relative) else Relative(Base.NOTHING, argument)
            )
    assert len(arguments) <= MAX_ARGUMENTS and len(values) <= MAX_ARGUMENT_VALUES
    return packed([function, len(values), *(number for value in values for number in value)])
