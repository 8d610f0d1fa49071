"""Householder's QR of a tall matrix, in pieces that stay in the cache (TSQR).

Each lane of each task has a triangle R of its own, which starts as zero and absorbs a few rows at a
time. The triangles together are a far shorter matrix with the same R. Applying the reflectors
backwards turns that matrix's Q, or any product of it, into the tall one's.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...jit import records
from ...jit.builder import Builder
from ...jit.records import AT_RUN_TIME
from ...jit.values import F64, Index, Value
from ...machine.families import Family
from ..abi import Frame
from .numbers import where
from .rows import Access, Rows, Table
from .workspace import Elements, Matrix, Workspace

# A part of a column whose square is smaller is dropped. The caller checks that it is negligible.
MIN_SQUARE = 1e-200
_CHAINS = 2  # of additions in a dot product


class Tables(NamedTuple):
    """The frame's `weights`. It is filled in at each call, so one program serves any length."""

    count: Any = AT_RUN_TIME  # of blocks; or of rows, for a substitution
    tasks: Any = AT_RUN_TIME
    a: Table = Table()
    b: Table = Table()
    out: Table = Table()


class Reduce(NamedTuple):
    """Writes the triangles of `a`, or of `a` and `b` side by side, to `out`."""

    family: Family
    height: int  # the rows that a lane absorbs at once
    accesses: tuple[Access, Access | None, Access]
    keeps_reflectors: bool  # in `c`

    def generate(self, code: Builder) -> None:
        task = _Task(code, self.family, self.accesses, self.height)
        sources = [x for x in (task.a, task.b) if x]
        task.absorb_all(sources, task.frame.addresses.c if self.keeps_reflectors else None)
        for k in code.range(0, task.n):
            task.out.store(task.row_of_triangle(k), task.triangle.from_row(k), 1)


class Expand(NamedTuple):
    """Takes `a` again, and in `b` a row for each of the triangles'. Writes one for each of a's."""

    family: Family
    height: int
    accesses: tuple[Access, Access, Access]
    has_reflectors: bool  # in `c`. Making them again is quicker for a narrow matrix
    is_triangular: bool  # b has zeros wherever the triangles do

    def generate(self, code: Builder) -> None:
        task = _Task(code, self.family, self.accesses, self.height)
        assert task.b
        work, n, top, block = task.work, task.n, task.triangle, task.block_at(task.spare_block)
        kept = task.frame.addresses.c
        if not self.has_reflectors:
            kept = task.spare_block + task.block_bytes * (1 - task.first)
            task.absorb_all([task.a], kept)
        for k in code.range(0, n):
            task.b.load(task.row_of_triangle(k), top.from_row(k), 1)
        for number in work.backwards(task.first, task.end):
            reflectors = task.block_at(kept + task.block_bytes * number)
            for j in code.range(0, n):
                for i in range(self.height):
                    block[i, j] = work.number(0)
            for k in work.backwards(0, n):
                *v, head, tau = (reflectors[i, k] for i in range(self.height + 2))
                cols = code.range(k if self.is_triangular else 0, n)
                _reflect(head.real, v, tau.real, top.from_row(k), block, cols)
            task.out.store(task.row_of_block(number), block, self.height)


def scratch_bytes(family: Family, parts: int, height: int, cols: int, blocks: int) -> int:
    """For a triangle, and so many blocks beside the spare one."""
    return family.vector_bytes * parts * cols * ((cols | 1) + (height + 2) * (blocks + 1))


class _Task:
    def __init__(
        self, code: Builder, family: Family, accesses: Sequence[Access | None], height: int
    ) -> None:
        self.frame, self._height = records.read(code, Frame(), code.frame), height
        blocks, tasks, *tables = records.read(code, Tables(), self.frame.addresses.weights)
        (a, b, out), addresses = accesses, self.frame.addresses
        assert a and out
        self.work = work = Workspace(code, family.vector_bytes // F64.size, a.parts, False)
        self.a = Rows(work, a, tables[0], addresses.a)
        self.b = b and Rows(work, b, tables[1], addresses.b)
        self.out = Rows(work, out, tables[2], addresses.out)
        self.n = n = self.out.table.cols
        self.first, self.end = (blocks * (code.index + i) // tasks for i in (0, 1))
        row_step = (n | 1) * a.parts
        self.triangle = Matrix(Elements.at(work, code.scratch), n, n, a.parts, row_step, a.parts)
        self.spare_block = code.scratch + row_step * n * work.vector.size
        self.block_bytes = n * ((height + 2) * a.parts * work.vector.size)

    def block_at(self, address: Value) -> Matrix:
        """Column by column. Below each reflector are its element in R's row, and its tau."""
        parts, rows = self.work.parts, self._height + 2
        return Matrix(Elements.at(self.work, address), rows, self.n, parts, parts, rows * parts)

    def row_of_block(self, number: Index) -> Index:
        return number * (self._height * self.work.vector.lanes)

    def row_of_triangle(self, k: Index) -> Index:
        row: Index = (self.work.code.index * self.n + k) * self.work.vector.lanes
        return row

    def absorb_all(self, sources: Sequence[Rows], kept: Value | None) -> None:
        code, r = self.work.code, self.triangle
        for k in code.range(0, self.n):
            for j in code.range(0, self.n):
                r[k, j] = self.work.number(0)
        for number in code.range(self.first, self.end):
            address = self.spare_block if kept is None else kept + self.block_bytes * number
            block = self.block_at(address)
            for source, first_col in zip(sources, (0, self.a.table.cols), strict=False):
                source.load(self.row_of_block(number), block, self._height, first_col)
            for k in code.range(0, self.n):
                self._absorb_column(block, k)

    def _absorb_column(self, block: Matrix, k: Index) -> None:
        """R's diagonal stays positive, so its rows change little, and gather little rounding."""
        work, r = self.work, self.triangle
        v = [block[i, k] for i in range(self._height)]
        below, old = _total([x.squared_size() for x in v]), r[k, k].real
        new = (old * old + below).sqrt()
        is_idle = below < MIN_SQUARE
        head = where(is_idle, work.real(0), -below / (old + new))  # old - new, without cancelling
        tau = where(is_idle, work.real(0), (old + new) / (new * below))
        r[k, k] = work.number(new)
        block[self._height, k], block[self._height + 1, k] = work.number(head), work.number(tau)
        _reflect(head, v, tau, r.from_row(k), block, work.code.range(k + 1, self.n))


def _reflect(
    head: Any, v: Sequence[Any], tau: Any, top: Matrix, block: Matrix, cols: Iterable[Index]
) -> None:
    """Applies `I - tau u u^H`, where u is `head` above v, to the row `top` above the block."""
    for j in cols:
        x = [block[i, j] for i in range(len(v))]
        step = (_total([a.conj() * b for a, b in zip(v, x, strict=True)]) + top[0, j] * head) * tau
        top[0, j] -= step * head
        for i, (own, old) in enumerate(zip(v, x, strict=True)):
            block[i, j] = old - own * step


def _total(terms: Sequence[Any]) -> Any:
    chains = [sum(terms[i + _CHAINS :: _CHAINS], terms[i]) for i in range(min(_CHAINS, len(terms)))]
    return sum(chains[1:], chains[0])
