"""Stacks whose batch axis is stored last: each lane of a vector is one whole product."""

from typing import NamedTuple

from ..families import Family
from ..jit.builder import Builder
from ..jit.values import Index, times
from .abi import Box, Steps
from .epilogue import Results
from .formula import Formula
from .memory import Matrix, spans
from .task import Task

_UNROLLED_DEPTH = 8


class Lanes(NamedTuple):
    family: Family
    formula: Formula
    known: Box
    lanes: int
    prefetch_bytes: int = 0

    def generate(self, code: Builder) -> None:
        task = Task(code, self.family, self.formula, self.known)
        box, math, epilogue, geometry = task.box, task.math, task.epilogue, task.box.geometry
        a, b, _, _, weights, _ = task.operands
        result_steps = geometry.c, geometry.bias, geometry.out, box.partial_steps
        k = geometry.k

        for item, span in spans(code, geometry.count, self.lanes):

            def across(matrix: Matrix, steps: Steps, item: Index = item) -> Matrix:
                return matrix.moved(times(item, steps.batch))._replace(col=steps.batch)

            for i in code.range(0, geometry.m):
                for j in code.range(0, geometry.n):
                    totals = [code.variable(math.zeros(self.lanes)) for _ in range(a.format.parts)]
                    is_unrolled = isinstance(k, int) and k <= _UNROLLED_DEPTH
                    for p in code.range(0, k, is_unrolled=is_unrolled):
                        x = math.load(across(a.at(i, p), geometry.a), span)
                        y = math.load(across(b.at(p, j), geometry.b), span)
                        if self.prefetch_bytes:
                            for z, steps in ((a.at(i, p), geometry.a), (b.at(p, j), geometry.b)):
                                code.prefetch(across(z, steps).address + self.prefetch_bytes, 2)
                        if self.formula.weights:
                            weight = math.load(across(weights.at(p), geometry.weights), span)
                            y = math.weighted(y, weight)
                        for total, part in zip(totals, math.spread(x, self.lanes), strict=True):
                            total.value = math.multiply_add(part, y, total.value)
                    sums = math.combine([total.value for total in totals])
                    code.forget(totals)
                    place = Results(*map(across, epilogue.results(0).at(i, j), result_steps))
                    if self.prefetch_bytes:
                        code.prefetch(place.out.address + self.prefetch_bytes, 2)
                    epilogue.finish_sums(sums, place, span)
