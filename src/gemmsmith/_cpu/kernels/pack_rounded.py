"""Packs a for a quantised product: each row is rounded to int8, and its scale follows it."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.storage import GROUP, MOST_LEVEL
from ..jit import records
from ..jit.builder import Builder
from ..jit.values import I8, Type, Value, select
from ..machine.families import Family
from .activations import rounder
from .formats import Format, cast, decode
from .memory import Matrix, Span, spans
from .pack import Block
from .pack_groups import FLIP

SPARE_BYTES = 16  # after a row's last group: for its scale, and for the rest of its last vector


class PackRounded(NamedTuple):
    family: Family
    source: Format
    scale: Format
    flips: bool  # the instruction takes a unsigned
    known: Block

    def generate(self, code: Builder) -> None:
        block, family = records.read(code, self.known, code.params), self.family
        source = Matrix(code, family, self.source, block.source, block.steps.row, block.steps.col)
        number, whole = self.scale.number, Type(False, self.scale.bits)
        lanes = max(GROUP, family.vector_bytes // number.size)

        def load(place: Matrix, span: Span) -> Value:
            raw = place.load(span, zeroes_rest=True)
            return cast(family, decode(family, raw, self.source), self.source, self.scale)

        for i in code.range(0, block.rows):
            # Sizes are in the order of their bits, where NaN comes after infinity.
            least = MOST_LEVEL * float(np.finfo(f"f{number.size}").tiny)
            most = code.variable(code.constant(number.by(lanes), least).viewed_as(whole))
            for j, span in spans(code, block.cols, lanes):
                size = load(source.at(i, j), span).viewed_as(whole) & (1 << whole.bits - 1) - 1
                most.value = select(size > most.value, size, most.value)
            code.forget([most])
            name = f"vector.reduce.smax.{most.value.type.suffix}"
            largest = code.intrinsic(name, whole, most.value).splat(1).viewed_as(number)
            factor = (largest.like(MOST_LEVEL) / largest).shuffle([0] * lanes)

            row = block.target + i * block.panel
            for j, span in spans(code, block.cols, lanes):
                scaled = load(source.at(i, j), span) * factor
                levels = (scaled + rounder(scaled)).viewed_as(whole).to(I8)
                code.store(levels ^ FLIP if self.flips else levels, row + j)
            scale = select(largest < math.inf, largest / largest.like(MOST_LEVEL), math.nan)
            code.store(scale, row + (block.cols + (GROUP - 1) & -GROUP))
