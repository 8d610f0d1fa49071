"""Calls into CUDA's libraries, written down so that the C runtime can repeat them.

Every argument of those libraries fits in a 64-bit word. The runtime works each word out as a
constant plus one of the few things that only a call knows. Its header is generated from this file.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from .._core.call import DType, Scale

# Tensor cores and vector loads need no more, and telling more apart would multiply plans.
FULL_ALIGNMENT = 16
MAX_ARGUMENTS = 16  # cublasLtMatmul's
MAX_WORDS = 32  # of the arguments and what they point to


class Base(IntEnum):
    """What a call knows."""

    NOTHING = 0
    SCRATCH = 1
    STREAM = 2
    WORDS = 3  # the address of this library call's own words
    ALPHA = 4  # a ScalarWords
    BETA = 8
    FIRST_OPERAND = 12  # the operands' addresses, of which the last is the result's


class Word(NamedTuple):
    base: int
    offset: int = 0


class PointerTo(NamedTuple):
    """An argument that is the address of these words, which last until the call returns."""

    words: Sequence["Argument"]


Argument = int | Word | PointerTo
NOWHERE, STREAM = Word(Base.NOTHING), Word(Base.STREAM)


class ScalarWords(NamedTuple):
    """The bits of alpha or beta in every form that a library or a kernel takes."""

    real: int | Word = 0
    imag: int | Word = 0
    whole: int | Word = 0  # wrapped to 64 bits
    singles: int | Word = 0  # both parts as float32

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


def scalar_words(base: Base, kind: Scale) -> ScalarWords:
    """The call's alpha or beta, unless its kind fixes its value."""
    if (value := _FIXED_VALUES.get(kind)) is None:
        return ScalarWords._make(Word(base + i) for i in range(len(ScalarWords._fields)))
    real, singles = struct.unpack("QQ", struct.pack("dff", value, value, 0))
    return ScalarWords(real=real, whole=value, singles=singles)


def operand_address(index: int) -> Word:
    return Word(Base.FIRST_OPERAND + index)


def packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}Q", *(word % 2**64 for word in words))


def encoded(function: int, arguments: Sequence[Argument]) -> bytes:
    """The function's address, the number of words, and then each word's base and offset."""
    pending = [*arguments, *[0] * (MAX_ARGUMENTS - len(arguments))]
    words: list[Word] = []
    for argument in pending:  # which grows by what its pointers point to
        if isinstance(argument, PointerTo):
            words.append(Word(Base.WORDS, 8 * len(pending)))
            # An even number of words keeps a complex128 aligned.
            pending += [*argument.words, *[0] * (len(argument.words) % 2)]
        else:
            words.append(argument if isinstance(argument, Word) else Word(Base.NOTHING, argument))
    assert len(arguments) <= MAX_ARGUMENTS and len(words) <= MAX_WORDS
    return packed([function, len(words), *(number for word in words for number in word)])
