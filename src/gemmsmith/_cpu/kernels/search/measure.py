"""Stands between the driver and the register tile, and takes the norms of freshly packed points."""

from typing import NamedTuple

from ...._core.search import Metric
from ...jit import records
from ...jit.builder import Builder
from ...jit.values import I16, I32, Type, Value
from ...machine.families import Family
from ..abi import UNKNOWN_BOX, Frame
from ..estimates import Estimator
from .layout import Search


class Measure(NamedTuple):
    family: Family
    metric: Metric
    panel_row: Type
    has_pairs: bool  # each lane holds two terms, as int16

    def generate(self, code: Builder) -> None:
        frame = records.read(code, Frame(), code.frame)
        box = records.read(code, UNKNOWN_BOX, code.params)
        search, row = records.read(code, Search(), frame.shared), self.panel_row
        estimator = Estimator(code, self.metric, search.selection.slack)
        for panel in code.range(0, (box.geometry.n + (row.lanes - 1)) // row.lanes):
            start = frame.addresses.b + panel * box.panel
            squares = self._squares(code, start, box.geometry.k).to(row.by(0))
            code.store(estimator.column_term(squares), frame.addresses.c + panel * row.size)
        code.call(search.product, code.frame, code.params, code.scratch)

    def _squares(self, code: Builder, panel: Value, width: Value) -> Value:
        row = I32.by(self.panel_row.lanes) if self.has_pairs else self.panel_row
        squares = code.variable(code.constant(row, 0))
        for p in code.range(0, (width + 1) // 2 if self.has_pairs else width):
            terms = [code.load(row, panel + p * row.size)]
            if self.has_pairs:
                halves = terms[0].viewed_as(I16)
                terms = [halves.shuffle(range(i, 2 * row.lanes, 2)).to(I32) for i in range(2)]
            for x in terms:
                squares.value += x * x
        code.forget([squares])
        return squares.value
