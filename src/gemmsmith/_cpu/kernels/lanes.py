"""Stacks whose batch axis is stored last: each lane of a vector is one whole product."""

from typing import NamedTuple

from ..._core.operands import OUT
from ..jit.builder import Builder
from ..jit.values import Index, times
from ..machine.families import Family
from .abi import Box, Steps, Traits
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

    @property
    def traits(self) -> Traits:
        return Traits()

    def generate(self, code: Builder) -> None:
        task = Task(code, self.family, self.formula, self.known)
        math, finisher, geometry = task.math, task.finisher, task.box.geometry
        a, b, weights = task.operands.a, task.operands.b, task.operands.weights
        steps, k = geometry.steps, geometry.k

        for item, span in spans(code, geometry.count, self.lanes):

            def across(matrix: Matrix, steps: Steps, item: Index = item) -> Matrix:
                return matrix.moved(times(item, steps.batch))._replace(col=steps.batch)

            for i in code.range(0, geometry.m):
                for j in code.range(0, geometry.n):
                    totals = [code.variable(math.zeros(self.lanes)) for _ in range(a.format.parts)]
                    is_unrolled = isinstance(k, int) and k <= _UNROLLED_DEPTH
                    for p in code.range(0, k, is_unrolled=is_unrolled):
                        x = math.load(across(a.at(i, p), steps.a), span)
                        y = math.load(across(b.at(p, j), steps.b), span)
                        if self.prefetch_bytes:
                            for z, own in ((a.at(i, p), steps.a), (b.at(p, j), steps.b)):
                                code.prefetch(across(z, own).address + self.prefetch_bytes, 2)
                        if self.formula.operands.weights:
                            weight = math.load(across(weights.at(p), steps.weights), span)
                            y = math.weighted(y, weight)
                        for total, part in zip(totals, math.spread(x, self.lanes), strict=True):
                            total.value = math.multiply_add(part, y, total.value)
                    sums = math.combine([total.value for total in totals])
                    code.forget(totals)
                    place = Results(
                        (role, across(x, finisher.steps[role]))
                        for role, x in finisher.results(0).at(i, j).items()
                    )
                    if self.prefetch_bytes:
                        code.prefetch(place[OUT].address + self.prefetch_bytes, 2)
                    finisher.finish_sums(sums, place, span)
