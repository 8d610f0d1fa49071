"""Adds the partial sums of the slices of k, always in the same order, and finishes the result."""

from typing import NamedTuple

from ..jit.builder import Builder
from ..machine.families import Family
from .abi import Box
from .epilogue import PARTIAL
from .formula import Formula
from .memory import spans
from .task import Task


class Merge(NamedTuple):
    """The box's k counts the slices, and its `panel` is the distance between them."""

    family: Family
    formula: Formula
    known: Box
    lanes: int
    is_wide: bool

    def generate(self, code: Builder) -> None:
        task = Task(code, self.family, self.formula, self.known, self.is_wide)
        box, math, geometry = task.box, task.math, task.box.geometry
        for _, results in task.items():
            for i in code.range(0, geometry.m):
                for j, span in spans(code, geometry.n, self.lanes):
                    place = results.at(i, j)
                    total = code.variable(place[PARTIAL].load(span))
                    for index in code.range(1, geometry.k):
                        term = place[PARTIAL].moved(index * box.panel).load(span)
                        total.value = math.add(total.value, term)
                    code.forget([total])
                    task.finisher.finish_sums(total.value, place, span)
