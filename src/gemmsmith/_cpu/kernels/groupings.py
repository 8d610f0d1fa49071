"""Instructions that multiply several narrow pairs and add them into one 32-bit lane."""

from typing import NamedTuple

from ..jit.builder import Builder
from ..jit.values import F32, I8, I16, I32, Type, Value


class Grouping(NamedTuple):
    """The packers put `size` neighbours along k into each lane, so the kernel sees a shorter k."""

    instruction: str
    size: int
    is_a_signed: bool = True  # as the instruction reads it
    is_b_signed: bool = True
    flips_a: bool = False  # a has the other signedness, so it is moved by 128 and b corrects that

    @property
    def element(self) -> Type:
        return Type(False, 32 // self.size)

    @property
    def flushes_subnormals(self) -> bool:
        """Then it may run only on factors that a scan has found to hold no tiny number."""
        return self.instruction == "dpbf16ps"

    def multiply_add(self, code: Builder, a: Value, b: Value, total: Value) -> Value:
        bits, lanes = 8 * total.type.size, total.type
        if self.instruction == "pmaddwd" and self.size == 2:
            return total + _pairs(code, a.viewed_as(I16), b.viewed_as(I16))
        if self.instruction == "pmaddwd":
            even, odd = (_pairs(code, _byte(a, I16, i), _byte(b, I16, i)) for i in range(2))
            return total + even + odd
        if self.instruction == "pmaddubsw":
            # It takes one factor unsigned, so a's signs move to b. Neither may hold -128.
            a, b = a.viewed_as(I8), b.viewed_as(I8)
            size, signed = (code.intrinsic("x86.avx2.psign.b", a.type, x, a) for x in (a, b))
            pairs = code.intrinsic("x86.avx2.pmadd.ub.sw", I16.by(bits // 16), size, signed)
            return total + _pairs(code, pairs, pairs.like(1))
        if self.instruction == "mul":
            for i in range(self.size):
                total += _byte(a, I32, i) * _byte(b, I32, i)
            return total
        if self.instruction == "dot":
            name = f"aarch64.neon.{'s' if self.is_b_signed else 'u'}dot.v4i32.v16i8"
            return code.intrinsic(name, lanes, total, a.viewed_as(I8), b.viewed_as(I8))
        if self.instruction == "dpbf16ps":
            # LLVM upgrades this spelling, with whole lanes, to its current one.
            factors = a.viewed_as(I32), b.viewed_as(I32)
            name = f"x86.avx512bf16.dpbf16ps.{bits}"
            return code.intrinsic(name, F32.by(lanes.lanes), total, *factors)
        unsigned_first = (b, a) if self.is_a_signed and not self.is_b_signed else (a, b)
        return code.intrinsic(
            f"x86.avx512.{self.instruction}.{bits}", lanes, total, *unsigned_first
        )


def _pairs(code: Builder, a: Value, b: Value) -> Value:
    name = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}[a.type.size]
    return code.intrinsic(f"x86.{name}", I32.by(a.type.lanes // 2), a, b)


def _byte(x: Value, lane: Type, place: int) -> Value:
    """That signed byte of each lane, widened to fill it."""
    at_top = x.viewed_as(lane) << lane.bits - 8 * (place + 1)
    return x.emit(at_top.type, f"ashr {at_top}, {at_top.like(lane.bits - 8).name}")
