"""Packs a for a quantised product: the range of each row, zero included, is spread over int8.

After a row's last group come the shift that its levels lack, as an int32, and then its scale.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._core.storage import GROUP, MAX_LEVEL
from ..jit import records
from ..jit.builder import Builder
from ..jit.values import I8, I32, Type, Value, select
from ..machine.families import Family
from .activations import rounder
from .formats import Format, cast, decode
from .memory import Matrix, Span, spans
from .pack import PackArguments
from .pack_groups import FLIP

SPARE_BYTES = 16  # after a row's last group: for those two, and for the rest of its last vector


class PackRounded(NamedTuple):
    family: Family
    source: Format
    scale: Format
    flips: bool  # the instruction takes a unsigned
    known: PackArguments

    def generate(self, code: Builder) -> None:
        block, family = records.read(code, self.known, code.params), self.family
        source = Matrix(code, family, self.source, block.source, block.steps.row, block.steps.col)
        number, whole = self.scale.number, Type(False, self.scale.bits)
        lanes = max(GROUP, family.vector_bytes // number.size)

        def load(place: Matrix, span: Span) -> Value:
            raw = place.load(span, zeroes_rest=True)
            return cast(family, decode(family, raw, self.source), self.source, self.scale)

        def reduced(name: str, x: Value) -> Value:
            return code.intrinsic(f"vector.reduce.{name}.{x.type.suffix}", whole, x).splat(1)

        for i in code.range(0, block.rows):
            # As signed integers, the largest bits are the highest value's; as unsigned, the most
            # negative's. NaN comes after infinity in both.
            zeros, sign = code.constant(whole.by(lanes), 0), 1 << whole.bits - 1
            above, below = code.variable(zeros), code.variable(zeros)
            for j, span in spans(code, block.cols, lanes):
                bits = load(source.at(i, j), span).viewed_as(whole)
                for most, x in (above, bits), (below, bits ^ sign):
                    most.value = select(x > most.value, x, most.value)
            code.forget([above, below])
            high, low = (reduced("smax", x.value).viewed_as(number) * 0.5 for x in (above, below))
            least = MAX_LEVEL * float(np.finfo(f"f{number.size}").tiny)
            reach = select(high + low < least, least, high + low)
            factor = reach.like(MAX_LEVEL) / reach
            middle = _nearest_level((high - low) * factor)

            row = block.target + i * block.panel
            factors, middles = (x.shuffle([0] * lanes) for x in (factor, middle))
            for j, span in spans(code, block.cols, lanes):
                levels = _nearest_level(load(source.at(i, j), span) * factors) - middles
                levels = select(levels > MAX_LEVEL, MAX_LEVEL, levels).to(I8)
                code.store(levels ^ FLIP if self.flips else levels, row + j)
            end = row + (block.cols + (GROUP - 1) & -GROUP)
            code.store(middle - FLIP * self.flips, end)
            scale = select(reach < math.inf, reach / reach.like(MAX_LEVEL), math.nan)
            code.store(scale, end + I32.size)


def _nearest_level(x: Value) -> Value:
    whole = Type(False, x.type.bits)
    return ((x + rounder(x)).viewed_as(whole) - x.like(rounder(x)).viewed_as(whole)).to(I32)
