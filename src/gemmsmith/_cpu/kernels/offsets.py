"""Rows or columns that are a group of axes, and so lie at offsets from a table, not at a stride.

The driver fills a table for each block. `Matrix` reads it, so the kernels need not know.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core.problem import LONG_RUN
from ..jit.builder import Builder
from ..jit.records import AT_RUN_TIME, Indirect
from ..jit.values import I64, Index, Value, maximum, minimum, times


@dataclass(frozen=True)
class Tabled(Indirect):
    """In place of a stride that a kernel has compiled in: the word is the address of a table."""

    run: int = 1  # this many elements, from any multiple of it, are neighbours in memory
    has_long_runs: bool = False  # of another length, so most vectors are whole all the same

    def is_mostly_whole(self, lanes: int) -> bool:
        return self.has_long_runs and lanes <= LONG_RUN

    def holding(self, word: Value) -> "Cursor":
        return Cursor(self, word, 0)


@dataclass(frozen=True, eq=False)
class Cursor:
    """A place in a table of offsets, which are in bytes from the block's first element."""

    table: Tabled
    entry: Value
    offset: Index


Stride = Index | Cursor


def advanced(code: Builder, stride: Stride, steps: Index) -> tuple[Index, Stride]:
    """How far that many steps go, and the stride from there on."""
    if not isinstance(stride, Cursor):
        return times(steps, stride), stride
    if steps == 0:
        return 0, stride
    entry = stride.entry + steps * I64.size
    offset = code.load(I64, entry)
    return offset - stride.offset, Cursor(stride.table, entry, offset)


class GroupAxis(NamedTuple):
    length: Any = AT_RUN_TIME
    stride: Any = AT_RUN_TIME


class Table:
    """Generates the code that fills one table. It is left as it is while the block stays."""

    def __init__(self, code: Builder, address: Value, axes: list[GroupAxis]) -> None:
        self.address, self._code = address, code
        *self._outer, self._inner = axes
        self._start, self._origin = code.variable(-1), code.variable(0)

    def cover(self, start: Index, count: Index) -> Value:
        """Fills in `count` offsets, and returns that of element `start`, from which they count."""
        code, (length, stride) = self._code, self._inner
        start = code.integer(start)
        with code.when(self._start.value.differs(start)):
            origin = self._offset_of_run(start // length) + start % length * stride
            self._start.value, self._origin.value, stop = start, origin, start + count
            for run in code.range(start // length, (stop + length - 1) // length):
                first, offset = run * length, self._offset_of_run(run) - origin
                for i in code.range(maximum(first, start), minimum(first + length, stop)):
                    code.store(offset + (i - first) * stride, self.address + (i - start) * I64.size)
        found: Value = self._origin.value
        return found

    def _offset_of_run(self, run: Index) -> Value:
        rest, offset = self._code.integer(run), self._code.integer(0)
        for length, stride in reversed(self._outer[1:]):
            offset += rest % length * stride
            rest //= length
        total: Value = offset + rest * self._outer[0].stride
        return total
