"""Typed values. Arithmetic on them emits code; arithmetic on plain ints is folded at once."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

Emit: TypeAlias = Callable[["Type", str], "Value"]


class Type(NamedTuple):
    is_float: bool
    bits: int
    lanes: int = 0  # 0: a scalar

    def __str__(self) -> str:
        floats = {16: "half", 32: "float", 64: "double"}
        scalar = floats[self.bits] if self.is_float else f"i{self.bits}"
        return f"<{self.lanes} x {scalar}>" if self.lanes else scalar

    def by(self, lanes: int) -> Type:
        return Type(self.is_float, self.bits, lanes)

    @property
    def size(self) -> int:
        return self.bits // 8 * max(self.lanes, 1)

    @property
    def suffix(self) -> str:
        """How the names of LLVM's intrinsics spell it."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.is_float else 'i'}{self.bits}"

    def literal(self, number: float | Sequence[float]) -> str:
        if self.lanes:
            if number == 0 and str(number) != "-0.0":
                return "zeroinitializer"
            numbers = number if isinstance(number, Sequence) else [number] * self.lanes
            scalar = self.by(0)
            return f"<{', '.join(f'{scalar} {scalar.literal(x)}' for x in numbers)}>"
        assert not isinstance(number, Sequence)
        if not self.is_float:
            half = 1 << self.bits - 1
            return str((int(number) + half) % (2 * half) - half)
        if self.bits == 32:
            (number,) = struct.unpack("f", struct.pack("f", number))
        return f"0x{struct.pack('>d', number).hex()}"


BIT, I8, I16, I32, I64 = (Type(False, bits) for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = (Type(True, bits) for bits in (16, 32, 64))


class Value:
    """One value in generated code. Sizes and addresses are signed 64-bit integers."""

    __slots__ = ("emit", "name", "type")

    def __init__(self, emit: Emit, type: Type, name: str) -> None:
        self.emit, self.type, self.name = emit, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time; use code.when() or select()")

    def like(self, other: Value | float | Sequence[float]) -> Value:
        if isinstance(other, Value):
            assert other.type == self.type, f"{other.type} is not {self.type}"
            return other
        return Value(self.emit, self.type, self.type.literal(other))

    def _binary(self, for_ints: str, for_floats: str, other: Value | float) -> Value:
        operation = for_floats if self.type.is_float else for_ints
        return self.emit(self.type, f"{operation} {self}, {self.like(other).name}")

    def _is(self, other: Value | float, number: int) -> bool:
        return not self.type.is_float and isinstance(other, int) and other == number

    def __add__(self, other: Value | float) -> Value:
        return self if self._is(other, 0) else self._binary("add", "fadd", other)

    def __sub__(self, other: Value | float) -> Value:
        return self if self._is(other, 0) else self._binary("sub", "fsub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self if self._is(other, 1) else self._binary("mul", "fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Value) -> Value:
        return self._binary("", "fdiv", other)

    def __floordiv__(self, other: Index) -> Value:
        """For values that are not negative, like `%` and `>>`."""
        return self if self._is(other, 1) else self._binary("udiv", "", other)

    def __mod__(self, other: Index) -> Value:
        return self._binary("urem", "", other)

    def __and__(self, other: Index) -> Value:
        return self._binary("and", "", other)

    __rand__ = __and__

    def __or__(self, other: Index) -> Value:
        return self._binary("or", "", other)

    def __xor__(self, other: Index) -> Value:
        return self._binary("xor", "", other)

    def __lshift__(self, other: Index) -> Value:
        return self._binary("shl", "", other)

    def __rshift__(self, other: Index) -> Value:
        return self._binary("lshr", "", other)

    def __neg__(self) -> Value:
        return self.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def _compare(self, for_ints: str, for_floats: str, other: Value | float) -> Value:
        operation = f"fcmp {for_floats}" if self.type.is_float else f"icmp {for_ints}"
        return self.emit(BIT.by(self.type.lanes), f"{operation} {self}, {self.like(other).name}")

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("slt", "olt", other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._compare("sge", "oge", other)

    def equals(self, other: Value | float) -> Value:
        return self._compare("eq", "oeq", other)

    def differs(self, other: Value | float) -> Value:
        return self._compare("ne", "une", other)

    def to(self, scalar: Type, *, signed: bool = True) -> Value:
        """Converts each lane, as a C cast would."""
        source, target = self.type, scalar.by(self.type.lanes)
        if source == target:
            return self
        widens = target.bits > source.bits
        if source.is_float:
            operation = ("fpext" if widens else "fptrunc") if target.is_float else "fptosi"
        elif target.is_float:
            operation = "sitofp" if signed else "uitofp"
        else:
            operation = ("sext" if signed else "zext") if widens else "trunc"
        return self.emit(target, f"{operation} {self} to {target}")

    def viewed_as(self, scalar: Type) -> Value:
        """The same bits, read as lanes of another type."""
        target = scalar.by(self.type.lanes * self.type.bits // scalar.bits)
        return self if target == self.type else self.emit(target, f"bitcast {self} to {target}")

    def as_bits(self) -> Value:
        """Of a mask: an integer with a bit for each lane."""
        word = Type(False, self.type.lanes)
        return self.emit(word, f"bitcast {self} to {word}")

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Picks lanes from this vector followed by `other`."""
        if list(lanes) == list(range(self.type.lanes)):
            return self
        second = f"{self.type} poison" if other is None else other
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.emit(self.type.by(len(lanes)), f"shufflevector {self}, {second}, {mask}")

    def hidden(self) -> Value:
        """The same value, but LLVM cannot see how it was made.

        Addresses built from a hidden offset stay `base + offset`. Otherwise LLVM steps from one
        row to the next, in a chain of additions that is longer than the loop's arithmetic.
        """
        return self.emit(self.type, f"freeze {self}")

    def splat(self, lanes: int) -> Value:
        """A vector filled with this scalar."""
        single = self.emit(
            self.type.by(1), f"insertelement {self.type.by(1)} poison, {self}, i32 0"
        )
        return single.shuffle([0] * lanes)


Index: TypeAlias = int | Value


def select(condition: Value | bool, chosen: Value | float, otherwise: Value | float) -> Value:
    assert isinstance(condition, Value)
    model = next((x for x in (chosen, otherwise) if isinstance(x, Value)), None)
    if model is None:
        model = Value(condition.emit, I64, "")
    text = f"select {condition}, {model.like(chosen)}, {model.like(otherwise)}"
    return condition.emit(model.type, text)


def minimum(x: Index, y: Index) -> Index:
    return min(x, y) if isinstance(x, int) and isinstance(y, int) else select(x < y, x, y)


def maximum(x: Index, y: Index) -> Index:
    return max(x, y) if isinstance(x, int) and isinstance(y, int) else select(x > y, x, y)


def times(x: Index, y: Index) -> Index:
    """A product that stays known when a factor is known to be zero."""
    return 0 if x == 0 or y == 0 else x * y


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def ceil_power_of_two(x: int) -> int:
    return 1 << (x - 1).bit_length()


def round_up(x: int, multiple: int) -> int:
    return ceil_div(x, multiple) * multiple


def concatenate(vectors: Sequence[Value]) -> Value:
    """Joins a power of two of equal vectors."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low, high = concatenate(vectors[:half]), concatenate(vectors[half:])
    return low.shuffle(range(2 * low.type.lanes), high)
