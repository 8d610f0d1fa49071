"""Stands between the driver and the register tile, and takes the norms of freshly packed points."""

from typing import NamedTuple

from ...._core.search import Metric
from ...jit import records
from ...jit.builder import Builder
from ...jit.values import Type
from ...machine.families import Family
from ..abi import UNKNOWN_BOX, Frame
from ..estimates import Estimator
from .layout import Search


class Measure(NamedTuple):
    family: Family
    metric: Metric
    panel_row: Type

    def generate(self, code: Builder) -> None:
        frame = records.read(code, Frame(), code.frame)
        box = records.read(code, UNKNOWN_BOX, code.params)
        search, row = records.read(code, Search(), frame.shared), self.panel_row
        estimator = Estimator(code, self.metric, search.selection.slack)
        for panel in code.range(0, (box.geometry.n + (row.lanes - 1)) // row.lanes):
            start = frame.addresses.b + panel * box.panel
            squares = code.variable(code.constant(row, 0))
            for p in code.range(0, box.geometry.k):
                x = code.load(row, start + p * row.size)
                squares.value += x * x
            code.forget([squares])
            code.store(estimator.column_term(squares.value), frame.addresses.c + panel * row.size)
        code.call(search.product, code.frame, code.params, code.scratch)
