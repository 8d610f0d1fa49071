"""Triangular solves with many right-hand sides, one in each lane."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...._core.linalg import Form
from ...jit import records
from ...jit.builder import Builder
from ...jit.values import F64, Index, Value, minimum
from ...machine.families import Family
from ..abi import Frame
from .numbers import Real, from_parts
from .rows import Access, Rows
from .tall import Tables
from .workspace import Elements, Matrix, Workspace

_Coefficients = Callable[[Index, Index], Any]


class Substitute(NamedTuple):
    """Each row of `a` is a right-hand side, whose solution goes to that row of `out`.

    `b` holds the matrices one after another, dense and in 64 bits, and triangles with the inverses
    of their diagonals. `c` gets NaN if a solution is not finite.
    """

    family: Family
    height: int
    accesses: tuple[Access, Access, Access]
    forms: tuple[Form, ...]

    def generate(self, code: Builder) -> None:
        addresses = records.read(code, Frame(), code.frame).addresses
        tables = records.read(code, Tables(), addresses.weights)
        parts, n, height = self.accesses[0].parts, tables.a.cols, self.height
        work = Workspace(code, self.family.vector_bytes // F64.size, parts, False)
        source = Rows(work, self.accesses[0], tables.a, addresses.a)
        target = Rows(work, self.accesses[2], tables.out, addresses.out)
        col_step, step = (height | 1) * parts, height * work.vector.lanes
        block, other = (
            Matrix(Elements.at(work, start), height, n, parts, parts, col_step)
            for start in (code.scratch, code.scratch + n * (col_step * work.vector.size))
        )
        blocks = (tables.count + (step - 1)) // step
        for number in code.range(*(blocks * (code.index + i) // tables.tasks for i in (0, 1))):
            first = minimum(number * step, tables.count - step)  # the last may overlap another
            source.load(first, block, height)
            for index, form in enumerate(self.forms):
                matrix = _coefficients(work, addresses.b + n * n * (index * parts * F64.size), n)
                for j in work.backwards(0, n) if form == "upper" else work.range(0, n):
                    if index == 0:
                        source.prefetch(first + step, height, j)
                    _compute_column(work, matrix, form, j, block, other)
            target.store(first, other if self.forms[-1] == "full" else block, height)
        with code.when(work.has_deferred()):
            code.store(code.constant(F64, math.nan), addresses.c)


def _coefficients(work: Workspace, address: Value, n: Value) -> _Coefficients:
    def element(i: Index, j: Index) -> Any:
        start = address + (i * n + j) * (work.parts * F64.size)
        parts = (work.code.load(F64, start + part * F64.size) for part in range(work.parts))
        return from_parts([Real(work.code, part.splat(work.vector.lanes)) for part in parts])

    return element


def _compute_column(
    work: Workspace, matrix: _Coefficients, form: Form, j: Index, x: Matrix, products: Matrix
) -> None:
    is_full, rows = form == "full", range(x.rows)
    sums = [work.cell(work.number(0) if is_full else x[i, j]) for i in rows]
    terms = (
        work.backwards(j + 1, x.cols)
        if form == "upper"
        else work.range(0, x.cols if is_full else j)
    )
    for k in terms:
        coefficient = matrix(j, k) if is_full else -matrix(j, k)
        for i in rows:
            sums[i].x += coefficient * x[i, k]
    results = [total.x if is_full else total.x * matrix(j, j) for total in sums]
    for i in rows:
        (products if is_full else x)[i, j] = results[i]
    work.require_finite(sum(results[1:], results[0]).rough_size())
