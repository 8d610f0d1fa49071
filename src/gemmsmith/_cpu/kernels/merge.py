"""Adds the partial sums of the slices of k, always in the same order, and finishes the result."""

from typing import NamedTuple

from ..families import Family
from ..jit import records
from ..jit.builder import Builder
from .abi import Box, Frame
from .arithmetic import Arithmetic
from .epilogue import Epilogue
from .formula import Formula
from .memory import spans


class Merge(NamedTuple):
    """The box's k counts the slices, and its `panel` is the distance between them."""

    family: Family
    formula: Formula
    known: Box
    lanes: int
    is_wide: bool

    def generate(self, code: Builder) -> None:
        frame, box = (
            records.read(code, Frame(), code.frame),
            records.read(code, self.known, code.params),
        )
        math, geometry = Arithmetic(code, self.family, self.formula), box.geometry
        epilogue = Epilogue(math, frame, box, self.is_wide)
        for item in code.range(0, geometry.count):
            for i in code.range(0, geometry.m):
                for j, span in spans(code, geometry.n, self.lanes):
                    place = epilogue.results(item).at(i, j)
                    total = code.variable(place.partial.load(span))
                    for index in code.range(1, geometry.k):
                        term = place.partial.moved(index * box.panel).load(span)
                        total.value = math.add(total.value, term)
                    code.forget([total])
                    epilogue.finish_sums(total.value, place, span)
