"""Triangular solves with many right-hand sides, one in each lane."""

from typing import Any, NamedTuple

from ...jit import records
from ...jit.builder import Builder
from ...jit.values import F64, Index, Value, minimum
from ...machine.families import Family
from ..abi import Frame
from .numbers import Real, from_parts
from .rows import Access, Rows
from .tall import Tables
from .workspace import Elements, Matrix, Workspace


class Substitute(NamedTuple):
    """Each row of `a` is a right-hand side, whose solution goes to that row of `out`.

    `b` holds the triangles one after another, dense and in 64 bits, with the inverses of their
    diagonals. `c` gets NaN if a result is not finite.
    """

    family: Family
    height: int
    accesses: tuple[Access, Access, Access]
    are_lower: tuple[bool, ...]

    def generate(self, code: Builder) -> None:
        addresses = records.read(code, Frame(), code.frame).addresses
        tables = records.read(code, Tables(), addresses.weights)
        parts, n = self.accesses[0].parts, tables.a.cols
        work = Workspace(code, self.family.vector_bytes // F64.size, parts, False)
        source = Rows(work, self.accesses[0], tables.a, addresses.a)
        target = Rows(work, self.accesses[2], tables.out, addresses.out)
        block = Matrix(
            Elements.at(work, code.scratch), self.height, n, parts, parts, (self.height | 1) * parts
        )
        rows, step = tables.count, self.height * work.vector.lanes
        blocks = (rows + (step - 1)) // step
        for number in code.range(*(blocks * (code.index + i) // tables.tasks for i in (0, 1))):
            first = minimum(number * step, rows - step)  # the last may overlap the one before
            source.load(first, block, self.height)
            for index, is_lower in enumerate(self.are_lower):
                triangle = addresses.b + n * n * (index * parts * F64.size)
                self._solve(work, triangle, block, is_lower)
            target.store(first, block, self.height)
        with code.when(work.has_deferred()):
            code.store(code.constant(F64, float("nan")), addresses.c)

    def _solve(self, work: Workspace, triangle: Value, x: Matrix, is_lower: bool) -> None:
        code, n = work.code, x.cols

        def element(i: Index, j: Index) -> Any:
            address = triangle + (i * n + j) * (work.parts * F64.size)
            parts = (code.load(F64, address + part * F64.size) for part in range(work.parts))
            return from_parts([Real(code, part.splat(work.vector.lanes)) for part in parts])

        for j in work.range(0, n) if is_lower else work.backwards(0, n):
            sums = [work.cell(x[i, j]) for i in range(self.height)]
            for k in work.range(0, j) if is_lower else work.backwards(j + 1, n):
                coefficient = element(j, k)
                for i, total in enumerate(sums):
                    total.x -= coefficient * x[i, k]
            solved = [total.x * element(j, j) for total in sums]
            for i, value in enumerate(solved):
                x[i, j] = value
            work.require_finite(sum(solved[1:], solved[0]).rough_size())
