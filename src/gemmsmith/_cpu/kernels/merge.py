"""Adds the partial sums of the slices of k, always in the same order, and finishes the result."""

from typing import NamedTuple

from ..families import Family
from ..jit.builder import Builder
from .abi import Box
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
        box, math, epilogue, geometry = task.box, task.math, task.epilogue, task.box.geometry
        for _, results in task.items():
            for i in code.range(0, geometry.m):
                for j, span in spans(code, geometry.n, self.lanes):
                    place = results.at(i, j)
                    total = code.variable(place.partial.load(span))
                    for index in code.range(1, geometry.k):
                        term = place.partial.moved(index * box.panel).load(span)
                        total.value = math.add(total.value, term)
                    code.forget([total])
                    epilogue.finish_sums(total.value, place, span)
