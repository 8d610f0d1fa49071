"""Real and complex numbers, one for each lane, in which an algorithm reads as it does on paper.

A product that is then added becomes a fused multiply-add. That is decided here and not by LLVM,
so kernels of different widths round alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from ...jit.builder import Builder
from ...jit.values import I64, Value, select

Mask: TypeAlias = Value


class Real:
    __slots__ = ("_products", "code", "value")

    def __init__(
        self, code: Builder, value: Value, products: Sequence[tuple[Value, Value]] = ()
    ) -> None:
        """If it is just a sum of `products`, they are kept. LLVM drops an unused `value`."""
        self.code, self.value, self._products = code, value, products

    @property
    def parts(self) -> tuple[Real, ...]:
        return (self,)

    @property
    def real(self) -> Real:
        return self

    def like(self, x: Real | float) -> Real:
        return x if isinstance(x, Real) else Real(self.code, self.value.like(float(x)))

    def _call(self, name: str, *arguments: Value) -> Value:
        return self.code.intrinsic(f"{name}.{self.value.type.suffix}", self.value.type, *arguments)

    def __add__(self, other: Real | float) -> Real:
        x, y = self, self.like(other)
        if not y._products:
            x, y = y, x
        if not y._products:
            return Real(self.code, y.value + x.value)
        total = x.value
        for factors in y._products:
            total = self._call("fmuladd", *factors, total)
        is_pair = len(x._products) == len(y._products) == 1  # as in a complex product
        return Real(self.code, total, (*x._products, *y._products) if is_pair else ())

    def __neg__(self) -> Real:
        return Real(self.code, -self.value, [(-x, y) for x, y in self._products])

    def __sub__(self, other: Real | float) -> Real:
        return self + -self.like(other)

    def __mul__(self, other: Real | float) -> Real:
        factors = self.value, self.like(other).value
        return Real(self.code, factors[0] * factors[1], [factors])

    def __truediv__(self, other: Real) -> Real:
        return Real(self.code, self.value / other.value)

    def __abs__(self) -> Real:
        return Real(self.code, self._call("fabs", self.value))

    def __lt__(self, other: Real | float) -> Mask:
        return self.value < self.like(other).value

    def __le__(self, other: Real | float) -> Mask:
        return self.value <= self.like(other).value

    def __gt__(self, other: Real | float) -> Mask:
        return self.value > self.like(other).value

    def conj(self) -> Real:
        return self

    def inverse(self) -> Real:
        return self.like(1) / self

    def sqrt(self) -> Real:
        return Real(self.code, self._call("sqrt", self.value))

    def with_sign_of(self, other: Real) -> Real:
        return Real(self.code, self._call("copysign", self.value, other.value))

    def squared_size(self) -> Real:
        return self * self

    def rough_size(self) -> Real:
        return abs(self)

    @property
    def bits(self) -> Value:
        return self.value.viewed_as(I64)

    def with_bits(self, bits: Value) -> Real:
        return Real(self.code, bits.viewed_as(self.value.type.by(0)))


class Complex:
    __slots__ = ("imag", "real")

    def __init__(self, real: Real, imag: Real) -> None:
        self.real, self.imag = real, imag

    @property
    def parts(self) -> tuple[Real, ...]:
        return self.real, self.imag

    def __add__(self, other: Complex | Real) -> Complex:
        imag = self.imag if isinstance(other, Real) else self.imag + other.imag
        return Complex(self.real + other.real, imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __sub__(self, other: Complex | Real) -> Complex:
        return self + -other

    def __mul__(self, other: Complex | Real | float) -> Complex:
        x, y = self.real, self.imag
        if not isinstance(other, Complex):
            return Complex(x * other, y * other)
        return Complex(x * other.real - y * other.imag, x * other.imag + y * other.real)

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def inverse(self) -> Complex:
        """For a size whose square neither overflows nor underflows."""
        return self.conj() * self.squared_size().inverse()

    def squared_size(self) -> Real:
        return self.real * self.real + self.imag * self.imag

    def rough_size(self) -> Real:
        """As LAPACK measures a pivot. It cannot underflow."""
        return abs(self.real) + abs(self.imag)


Number = TypeVar("Number", Real, Complex)


def from_parts(parts: Sequence[Real]) -> Real | Complex:
    return parts[0] if len(parts) == 1 else Complex(*parts)


def where(mask: Mask, x: Number, y: Number | float) -> Number:
    if isinstance(x, Real):
        assert not isinstance(y, Complex)
        return Real(x.code, select(mask, x.value, x.like(y).value))
    real, imag = y.parts if isinstance(y, Complex) else (y, 0)
    return Complex(where(mask, x.real, real), where(mask, x.imag, imag))


def larger(x: Real, y: Real) -> Real:
    return where(x > y, x, y)


def smaller(x: Real, y: Real) -> Real:
    return where(x < y, x, y)


def negation(mask: Mask) -> Mask:
    return mask ^ 1


def in_any_lane(mask: Mask) -> Value:
    return mask.as_bits().differs(0)
