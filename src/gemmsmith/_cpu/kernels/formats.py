"""Element types as data, and conversion between them.

A vector is *raw* as it lies in memory, and a *number* once decoded: native byte order, halves as
float32, bools as 0 or 1. A complex element takes two neighbouring lanes in both.
"""

import functools
from typing import NamedTuple

from ..._core.call import DType
from ..._core.dtypes import is_bfloat16, kind_of
from ..jit.values import F32, F64, I8, Type, Value
from ..machine.families import Family
from . import halves


class Format(NamedTuple):
    kind: str  # b, i, u or f
    bits: int  # of one part
    parts: int = 1
    is_swapped: bool = False
    is_bfloat: bool = False
    is_widened: bool = False  # a half that is held as float32

    def __repr__(self) -> str:
        marks = "b" * self.is_bfloat + "s" * self.is_swapped + "w" * self.is_widened
        return f"{self.kind}{self.bits}x{self.parts}{marks}"

    @property
    def size(self) -> int:
        return self.bits // 8 * self.parts

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_half(self) -> bool:
        return self.is_float and self.bits == 16

    @property
    def raw(self) -> Type:
        return Type(self.is_float and not self.is_half, self.bits)

    @property
    def number(self) -> Type:
        return F32 if self.is_half else self.raw

    def with_parts(self, parts: int) -> "Format":
        return self if parts == self.parts else self._replace(parts=parts)


@functools.lru_cache(maxsize=256)
def format_of(dtype: DType) -> Format:
    parts = 2 if dtype.kind == "c" else 1
    kind = "f" if parts == 2 else kind_of(dtype)
    return Format(kind, 8 * dtype.itemsize // parts, parts, not dtype.isnative, is_bfloat16(dtype))


def decode(family: Family, raw: Value, source: Format) -> Value:
    if source.is_swapped:
        raw = _swap_bytes(raw)
    if source.is_half:
        return halves.widen(family, raw, source.is_bfloat)
    return raw.differs(0).to(I8, signed=False) if source.kind == "b" else raw


def cast(family: Family, number: Value, source: Format, target: Format) -> Value:
    """Rounds or wraps as NumPy's astype does."""
    if target.is_half and not _holds(target, source):
        return halves.widen(family, _to_half(family, number, source, target), target.is_bfloat)
    number = number.to(target.number, signed=source.kind == "i")
    return interleave(number, number.like(0)) if target.parts > source.parts else number


def encode(
    family: Family, number: Value, source: Format, target: Format, raises_flags: bool = False
) -> Value:
    if target.is_half:
        raw = _to_half(family, number, source, target, raises_flags)
    else:
        raw = cast(family, number, source, target)
    return _swap_bytes(raw) if target.is_swapped else raw


def interleave(real: Value, imag: Value) -> Value:
    lanes = real.type.lanes
    return real.shuffle([lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)], imag)


def _holds(half: Format, source: Format) -> bool:
    return source.bits == 8 or (source.is_half and source.is_bfloat == half.is_bfloat)


def _to_half(
    family: Family, number: Value, source: Format, target: Format, raises_flags: bool = False
) -> Value:
    if not source.is_float:
        number = number.to(F32 if source.bits < 32 else F64, signed=source.kind == "i")
    return halves.narrow(family, number, target.is_bfloat, raises_flags)


def _swap_bytes(raw: Value) -> Value:
    last = raw.type.bits // 8 - 1
    order = [byte ^ last for byte in range(raw.type.size)]
    return raw.viewed_as(I8).shuffle(order).viewed_as(raw.type.by(0))
