"""Householder's QR of a tall matrix, in pieces that stay in the cache (TSQR).

Each lane of each task has a triangle R of its own, which starts as zero and absorbs a few rows at a
time. The triangles together are a far shorter matrix with the same R. Applying the reflectors
backwards turns that matrix's Q, or any product of it, into the tall one's.
"""

from collections.abc import Sequence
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
        task.clear(top.from_row(task.width - 1), 1, (0, n))
        for k in code.range(0, n):
            task.b.load(task.row_of_triangle(k), top.from_row(k), 1)
        for number in work.backwards(task.first, task.end):
            reflectors = task.block_at(kept + task.block_bytes * number)
            task.clear(block, self.height, (0, n))
            for pair in work.backwards(0, task.width // 2):
                k = 2 * pair
                task.reflect(reflectors, [k + 1, k], block, k if self.is_triangular else 0, n)
            task.out.store(task.row_of_block(number), block, self.height)


def scratch_bytes(family: Family, parts: int, height: int, cols: int, blocks: int) -> int:
    """For a triangle, and so many blocks beside the spare one."""
    cols += cols % 2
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
        self.width = width = n + (n & 1)  # reflectors go in pairs, so a column of zeros may follow
        row_step = (width + 1) * a.parts
        self.triangle = Matrix(Elements.at(work, code.scratch), n, n, a.parts, row_step, a.parts)
        self.spare_block = code.scratch + row_step * width * work.vector.size
        self.block_bytes = width * ((height + 2) * a.parts * work.vector.size)

    def block_at(self, address: Value) -> Matrix:
        """Column by column. Below each reflector are its element in R's row, and its tau."""
        parts, rows = self.work.parts, self._height + 2
        return Matrix(Elements.at(self.work, address), rows, self.n, parts, parts, rows * parts)

    def row_of_block(self, number: Index) -> Index:
        return number * (self._height * self.work.vector.lanes)

    def row_of_triangle(self, k: Index) -> Index:
        row: Index = (self.work.code.index * self.n + k) * self.work.vector.lanes
        return row

    def clear(self, x: Matrix, rows: Index, cols: tuple[Index, Index]) -> None:
        for j in self.work.range(*cols):
            for i in range(rows) if isinstance(rows, int) else self.work.range(0, rows):
                x[i, j] = self.work.number(0)

    def absorb_all(self, sources: Sequence[Rows], kept: Value | None) -> None:
        code, width = self.work.code, self.width
        self.clear(self.triangle, width, (0, width))
        for number in code.range(self.first, self.end):
            address = self.spare_block if kept is None else kept + self.block_bytes * number
            block = self.block_at(address)
            for source, first_col in zip(sources, (0, self.a.table.cols), strict=False):
                source.load(self.row_of_block(number), block, self._height, first_col)
            self.clear(block, self._height, (self.n, width))
            # A pair is made before the last one has finished, whose work hides its square roots.
            for k in code.range(0, width, 2):
                with code.when(k > 0):
                    self.reflect(block, [k - 2, k - 1], block, k, k + 2)
                self._make_reflector(block, k)
                self.reflect(block, [k], block, k + 1, k + 2)
                self._make_reflector(block, k + 1)
                for part in k, k + 1:
                    sources[0].prefetch(self.row_of_block(number + 1), self._height, part)
                with code.when(k > 0):
                    self.reflect(block, [k - 2, k - 1], block, k + 2, self.n)

    def reflect(
        self, source: Matrix, ks: list[Index], block: Matrix, first: Index, end: Index
    ) -> None:
        """Applies one or two of the source's reflectors to those columns of R and of the block.

        Each is `I - tau u u^H`, where u has its head in R's row k, and the rest in the block.
        Stores set the pace, and a pair needs no more of them than one.
        """
        rows, r = range(self._height), self.triangle
        with self.work.code.when(first < end):
            us = [[source[i, k] for i in rows] for k in ks]
            heads, taus = ([source[self._height + i, k].real for k in ks] for i in (0, 1))
            overlap = _dot(us[-1], us[0])
            for j in self.work.range(first, end):
                x, steps = [block[i, j] for i in rows], list[Any]()
                for k, u, head, tau in zip(ks, us, heads, taus, strict=True):
                    along = _dot(u, x) + r[k, j] * head
                    steps.append((along - overlap * steps[0] if steps else along) * tau)
                    r[k, j] -= steps[-1] * head
                for i in rows:
                    block[i, j] = sum(
                        (-(u[i] * step) for u, step in zip(us, steps, strict=True)), x[i]
                    )

    def _make_reflector(self, block: Matrix, k: Index) -> None:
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


def _dot(u: Sequence[Any], x: Sequence[Any]) -> Any:
    return _total([a.conj() * b for a, b in zip(u, x, strict=True)])


def _total(terms: Sequence[Any]) -> Any:
    chains = [sum(terms[i + _CHAINS :: _CHAINS], terms[i]) for i in range(min(_CHAINS, len(terms)))]
    return sum(chains[1:], chains[0])
