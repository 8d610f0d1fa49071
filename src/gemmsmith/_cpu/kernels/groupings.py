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

    def multiply_add(self, code: Builder, a: Value, b: Value, total: Value) -> Value:
        bits, lanes = 8 * total.type.size, total.type
        if self.instruction == "pmaddwd":
            name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
            return total + code.intrinsic(f"x86.{name}", lanes, a.viewed_as(I16), b.viewed_as(I16))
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
