"""Where one group of matrices is kept while it is worked on: one vector for each element.

An algorithm is written once, with the loops and matrices of a `Workspace`. For tiny sizes the loops
unroll and the elements are variables, which LLVM keeps in registers. For larger ones the loops are
real, and the elements lie in scratch memory.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...jit.builder import Builder, Variable
from ...jit.values import F64, Index, Value, times
from .numbers import Mask, Real, from_parts, in_any_lane, negation, where

_MAX_UNROLLED_LINE = 8
_CONFLICTING_STRIDE = 1024  # rows this far apart would evict each other from L1, so they are padded


class Workspace:
    def __init__(self, code: Builder, lanes: int, parts: int, is_unrolled: bool) -> None:
        self.code, self.vector, self.parts = code, F64.by(lanes), parts
        self.is_unrolled, self.scratch_bytes = is_unrolled, 0
        self.verdict = self.cell(self.real(0))  # becomes NaN in a lane that LAPACK must redo

    def real(self, x: float | Index) -> Real:
        if isinstance(x, Value):
            return Real(self.code, x.to(F64).splat(self.vector.lanes))
        return Real(self.code, self.code.constant(self.vector, x))

    def number(self, x: Real | float) -> Any:
        """Complex if the matrices are."""
        return from_parts([self.real(0).like(x), self.real(0)][: self.parts])

    def cell(self, x: Any) -> Cell:
        return Cell(self.code, x)

    def matrix(self, rows: int, cols: int = 1, *, is_real: bool = False) -> Matrix:
        """Its elements have no values yet."""
        parts = 1 if is_real else self.parts
        row_step = cols * parts
        if (
            not self.is_unrolled
            and cols > 1
            and row_step * self.vector.size % _CONFLICTING_STRIDE == 0
        ):
            row_step += parts
        return Matrix(Elements(self, rows * row_step), rows, cols, parts, row_step, parts)

    def identity(self, rows: int, cols: int, *, is_real: bool = False) -> Matrix:
        x, number = self.matrix(rows, cols, is_real=is_real), self.real if is_real else self.number
        for i in self.range(0, rows):
            for j in self.line(0, cols):
                x[i, j] = number(0)
        for i in self.range(0, min(rows, cols)):
            x[i, i] = number(1)
        return x

    def take_scratch(self, vectors: int) -> Value:
        self.scratch_bytes += vectors * self.vector.size
        return self.code.scratch + (self.scratch_bytes - vectors * self.vector.size)

    def range(self, start: Index, stop: Index) -> Iterator[Index]:
        return self.code.range(start, stop, is_unrolled=self.is_unrolled)

    def backwards(self, start: Index, stop: Index) -> Iterator[Index]:
        return (stop - 1 - i for i in self.range(0, stop - start))

    def line(self, start: Index, stop: Index) -> Iterator[Index]:
        """For an innermost loop, which is unrolled if it is short and its bounds are known."""
        length = stop - start
        is_short = isinstance(length, int) and length <= _MAX_UNROLLED_LINE
        return self.code.range(start, stop, is_unrolled=self.is_unrolled or is_short)

    def defer(self, mask: Mask) -> None:
        """Leaves these lanes to LAPACK."""
        self.verdict.x = where(mask, self.real(math.nan), self.verdict.x)

    def has_deferred(self) -> Value:
        return in_any_lane(self.verdict.x.value.differs(0))

    def require(self, mask: Mask) -> None:
        self.defer(negation(mask))

    def require_finite(self, x: Real) -> None:
        self.verdict.x += x * 0


class Cell:
    """A number `x` that loops may replace."""

    def __init__(self, code: Builder, x: Any) -> None:
        self._code, self._parts = code, [code.variable(part.value) for part in x.parts]

    @property
    def x(self) -> Any:
        return from_parts([Real(self._code, part.value) for part in self._parts])

    @x.setter
    def x(self, x: Any) -> None:
        for variable, part in zip(self._parts, x.parts, strict=True):
            variable.value = part.value


class Elements:
    """A flat list of real numbers."""

    def __init__(self, work: Workspace, count: int, address: Value | None = None) -> None:
        self.work, self._variables = work, list[Variable]()
        if work.is_unrolled:
            self._variables = [work.code.variable(work.real(0).value) for _ in range(count)]
        else:
            self._start = work.take_scratch(count) if address is None else address

    @classmethod
    def at(cls, work: Workspace, address: Value) -> Elements:
        return cls(work, 0, address)

    def _address(self, terms: Sequence[Index]) -> Value:
        """LLVM would otherwise step one register for each constant offset."""
        size, known = self.work.vector.size, sum(x for x in terms if isinstance(x, int))
        unknown = [x for x in terms if isinstance(x, Value)]
        start = (
            (self._start + sum(unknown[1:], unknown[0]) * size).hidden() if unknown else self._start
        )
        return start + known * size

    def get(self, *terms: Index) -> Real:
        """The index is the sum of the terms."""
        if self._variables:
            return Real(self.work.code, self._variables[sum(terms)].value)  # type: ignore[index]
        return Real(self.work.code, self.work.code.load(self.work.vector, self._address(terms)))

    def set(self, x: Real, *terms: Index) -> None:
        if self._variables:
            self._variables[sum(terms)].value = x.value  # type: ignore[index]
        else:
            self.work.code.store(x.value, self._address(terms))


@dataclasses.dataclass(frozen=True)
class Matrix:
    """A view of elements. `x[i]` is `x[i, 0]`."""

    elements: Elements
    rows: Any  # sizes and steps are known, unless the matrix is part of a tall one
    cols: Any
    parts: int
    row_step: Any
    col_step: Any
    is_conjugated: bool = False
    first: Index = 0

    @property
    def T(self) -> Matrix:
        return dataclasses.replace(
            self, rows=self.cols, cols=self.rows, row_step=self.col_step, col_step=self.row_step
        )

    @property
    def H(self) -> Matrix:
        return dataclasses.replace(self.T, is_conjugated=not self.is_conjugated)

    def start_of(self, place: Any) -> tuple[Index, ...]:
        i, j = place if isinstance(place, tuple) else (place, 0)
        return self.first, times(i, self.row_step), times(j, self.col_step)

    def from_row(self, i: Index) -> Matrix:
        return dataclasses.replace(self, first=self.first + times(i, self.row_step))

    def __getitem__(self, place: Any) -> Any:
        start = self.start_of(place)
        x = from_parts([self.elements.get(*start, part) for part in range(self.parts)])
        return x.conj() if self.is_conjugated else x

    def __setitem__(self, place: Any, x: Any) -> None:
        start = self.start_of(place)
        for part, real in enumerate((x.conj() if self.is_conjugated else x).parts):
            self.elements.set(real, *start, part)
