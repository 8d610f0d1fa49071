"""Multiply-adds that touch no memory: the most arithmetic that a family can do."""

from typing import NamedTuple

from ..jit.builder import Builder
from ..jit.values import Type
from ..machine.families import Family


class Peak(NamedTuple):
    """Updates each of `chains` vectors in scratch, `round` times over.

    The vector after them is every multiplier and addend, so ones make the chains count.
    """

    family: Family
    bits: int

    @property
    def lanes(self) -> int:
        return 8 * self.family.vector_bytes // self.bits

    @property
    def chains(self) -> int:
        """Independent sums, to hide the latency. 24 cover four pipes of six cycles."""
        return min(self.family.registers - 2, 24)

    def generate(self, code: Builder) -> None:
        vector = Type(True, self.bits, self.lanes)
        *places, last = (code.scratch + i * vector.size for i in range(self.chains + 1))
        x = code.load(vector, last)
        sums = [code.variable(code.load(vector, place)) for place in places]
        for _ in code.range(0, code.round):
            for total in sums:
                if self.family.has_fma:
                    total.value = code.intrinsic(f"fma.{vector.suffix}", vector, x, x, total.value)
                else:  # `x * x` would be computed once, outside the loop
                    total.value = total.value * x + x
        for total, place in zip(sums, places, strict=True):
            code.store(total.value, place)
