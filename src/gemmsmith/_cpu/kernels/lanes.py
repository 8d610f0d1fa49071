"""Stacks whose batch axis is stored last: each lane of a vector is one whole product."""

from typing import NamedTuple

from ..._core.operands import OUT, WEIGHTS, A, B
from ..jit.builder import Builder
from ..jit.values import Index, Value, minimum, times
from ..machine.families import Family
from ..machine.tuned import KERNELS
from .abi import Box, Steps, Traits
from .arithmetic import Arithmetic
from .epilogue import Results
from .formula import Formula
from .memory import Matrix, Span, spans
from .task import Task
from .transpose import rows_of


class Lanes(NamedTuple):
    """A factor that is dense along k, and not along the stack, is transposed in registers."""

    family: Family
    formula: Formula
    known: Box
    lanes: int
    prefetch_bytes: int = 0  # along the stack
    block: int = 0  # terms that are added up before they join the total; 0 for all

    @property
    def traits(self) -> Traits:
        return Traits(runs_across_stack=True)

    def generate(self, code: Builder) -> None:
        task = Task(code, self.family, self.formula, self.known)
        finisher, geometry = task.finisher, task.box.geometry
        for item, span in spans(code, geometry.count, self.lanes):
            for i in code.range(0, geometry.m):
                for j in code.range(0, geometry.n):
                    a, b, weights = task.operands.a, task.operands.b, task.operands.weights
                    # Their rows are the terms of the sums, and their columns the products.
                    factors = {A: a.at(i).T, B: b.at(0, j), WEIGHTS: weights}
                    terms = {
                        role: _across(x, geometry.steps[role], item)
                        for role, x in factors.items()
                        if self.formula.operands[role]
                    }
                    sums = self._sums(task.math, terms, geometry.k, span)
                    place = Results(
                        (role, _across(x, finisher.steps[role], item))
                        for role, x in finisher.results(0).at(i, j).items()
                    )
                    self._prefetch(place[OUT])
                    finisher.finish_sums(sums, place, span)

    def _sums(self, math: Arithmetic, terms: dict[int, Matrix], k: Index, span: Span) -> Value:
        if not self.block:
            return self._block_sums(math, terms, k, span)
        code = math.code
        width = self.lanes * self.formula.sums.parts
        total = code.variable(code.constant(self.formula.sums.number.by(width), 0))
        for p in code.range(0, k, self.block):
            block = {role: x.at(p) for role, x in terms.items()}
            sums = self._block_sums(math, block, minimum(k - p, self.block), span)
            total.value = math.add(total.value, sums)
        code.forget([total])
        return total.value

    def _block_sums(
        self, math: Arithmetic, terms: dict[int, Matrix], k: Index, span: Span
    ) -> Value:
        code = math.code
        totals = [code.variable(math.zeros(self.lanes)) for _ in range(terms[A].format.parts)]
        is_unrolled = isinstance(k, int) and k <= KERNELS.unrolled_depth
        leader = (
            B
            if terms[B].is_by_columns(self.lanes) and not terms[A].is_by_columns(self.lanes)
            else A
        )
        for p, raw in rows_of(terms[leader], k, span, is_unrolled=is_unrolled):
            vectors = {
                role: math.number(raw if role == leader else x.at(p).load(span), x.format)
                for role, x in terms.items()
            }
            for role in (A, B):
                self._prefetch(terms[role].at(p))
            y = math.weighted(vectors[B], vectors[WEIGHTS]) if WEIGHTS in terms else vectors[B]
            for total, part in zip(totals, math.spread(vectors[A], self.lanes), strict=True):
                total.value = math.multiply_add(part, y, total.value)
        code.forget(totals)
        return math.combine([total.value for total in totals])

    def _prefetch(self, matrix: Matrix) -> None:
        if self.prefetch_bytes and not matrix.is_by_columns(self.lanes):
            matrix.code.prefetch(matrix.address + self.prefetch_bytes, level=2)


def _across(matrix: Matrix, steps: Steps, item: Index) -> Matrix:
    """With the stack's items, from this one on, as its columns."""
    return matrix.moved(times(item, steps.batch))._replace(col=steps.batch)
