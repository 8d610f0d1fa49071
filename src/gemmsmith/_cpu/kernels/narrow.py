"""Arithmetic, sums and extremes on dense arrays of many short rows, with NumPy's bits.

NumPy starts its inner loop afresh for each row. These take as many rows at once as a vector has
lanes. No lane is spare, so the CPU's flags are exactly those of NumPy's own arithmetic.
"""

import enum
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ..jit import records
from ..jit.builder import Builder
from ..jit.records import AT_RUN_TIME
from ..jit.values import I64, Index, Type, Value, concatenate, maximum, minimum
from ..machine.families import Family
from .abi import Frame, ShortRows
from .transpose import transposed

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": maximum,
    "minimum": minimum,
}
_STARTS = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
_NUMPYS_CHAINS = 8
_MAX_PIECE = 4

_Term = TypeVar("_Term", bound=Any)


class Spread(enum.Enum):
    """How an operand covers the result."""

    FULL = enum.auto()
    ROW = enum.auto()
    COLUMN = enum.auto()
    STRIDED_COLUMN = enum.auto()


class TaskCount(NamedTuple):
    tasks: Any = AT_RUN_TIME


class Broadcast(NamedTuple):
    """`a` and `b` combined element by element. `out` may be one that is full."""

    family: Family
    number: Type
    width: int
    name: str
    spreads: tuple[Spread, Spread]

    def generate(self, code: Builder) -> None:
        addresses, rows, first, end = _share(
            code, lanes := self.family.vector_bytes // self.number.size
        )
        whole = end - (end - first) % lanes
        for start, stop, count in (first, whole, lanes), (whole, end, 1):
            for top in code.range(start, stop, count):
                operands = (
                    self._vectors(code, address, spread, top, count, rows.column_step)
                    for address, spread in zip(addresses, self.spreads, strict=False)
                )
                for i, (x, y) in enumerate(zip(*operands, strict=True)):
                    place = (top * self.width + i * count) * self.number.size
                    code.store(OPERATORS[self.name](x, y), addresses.out + place)

    def _vectors(
        self, code: Builder, address: Value, spread: Spread, top: Index, count: int, step: Value
    ) -> Iterator[Value]:
        """An operand's elements for so many rows, in the result's order."""
        number, width = self.number, self.width
        places = [range(i * count, (i + 1) * count) for i in range(width)]
        if spread is Spread.FULL:
            start = address + top * width * number.size
            return (code.load(number.by(count), start + x[0] * number.size) for x in places)
        if spread is Spread.ROW:
            row = code.load(number.by(width), address)
            return (row.shuffle([i % width for i in x]) for x in places)
        if spread is Spread.COLUMN:
            column = code.load(number.by(count), address + top * number.size)
        else:
            column = concatenate(
                [code.load(number.by(1), address + step * (top + i)) for i in range(count)]
            )
        return (column.shuffle([i // width for i in x]) for x in places)


class AlongRows(NamedTuple):
    family: Family
    number: Type
    width: int
    name: str  # of the ufunc

    def generate(self, code: Builder) -> None:
        number, lanes = self.number, self.family.vector_bytes // self.number.size
        addresses, rows, first, end = _share(code, lanes)
        for start in code.range(first, end, lanes):
            top, columns = minimum(start, rows.count - lanes), []  # the last may overlap
            for col, length in _pieces(self.width, min(lanes, _MAX_PIECE)):
                starts = (((top + i) * self.width + col) * number.size for i in range(lanes))
                pieces = [code.load(number.by(length), addresses.a + x) for x in starts]
                joined = [concatenate(pieces[i::length]) for i in range(length)]
                columns += transposed(joined, number.size) if length > 1 else joined
            if self.name == "add":
                result = numpys_sum(columns)
            else:
                _defer_if_order_matters(code, addresses, columns)
                result = functools.reduce(OPERATORS[self.name], columns)
            code.store(result, addresses.out + top * number.size)


class AlongColumns(NamedTuple):
    """One row after another, as NumPy adds them, so it is one task."""

    family: Family
    number: Type
    width: int
    name: str

    def generate(self, code: Builder) -> None:
        number, lanes = self.number, self.family.vector_bytes // self.number.size
        addresses, _, first, end = _share(code, 1)
        pieces = list(_pieces(self.width, lanes))
        totals = [code.variable(code.constant(number.by(x), _STARTS[self.name])) for _, x in pieces]
        for row in code.range(first, end):
            start = addresses.a + row * (self.width * number.size)
            values = [code.load(number.by(x), start + col * number.size) for col, x in pieces]
            if self.name != "add":
                _defer_if_order_matters(code, addresses, values)
            for total, value in zip(totals, values, strict=True):
                total.value = OPERATORS[self.name](total.value, value)
        for total, (col, _) in zip(totals, pieces, strict=True):
            code.store(total.value, addresses.out + col * number.size)


def numpys_sum(terms: Sequence[_Term]) -> _Term:
    """In the order of NumPy's pairwise sum, for up to 128 terms. It starts from a positive zero."""
    whole = len(terms) - len(terms) % _NUMPYS_CHAINS
    chains = [
        sum(terms[i + _NUMPYS_CHAINS : whole : _NUMPYS_CHAINS], x)
        for i, x in enumerate(terms[: min(whole, _NUMPYS_CHAINS)])
    ]
    while len(chains) > 1:
        chains = [x + y for x, y in zip(chains[::2], chains[1::2], strict=True)]
    chains += terms[whole:]
    total: _Term = sum(chains[1:], chains[0]) + 0.0
    return total


def _defer_if_order_matters(code: Builder, addresses: Any, vectors: Sequence[Value]) -> None:
    """Which NaN is the extreme, or which of two zeros, follows NumPy's own instructions."""
    found = code.integer(0)
    for x in vectors:
        word = Type(False, x.type.bits)
        is_odd = x.differs(x) | x.viewed_as(word).equals(1 << word.bits - 1)
        found |= is_odd.as_bits().to(I64, signed=False)
    with code.when(found.differs(0)):
        flag = ShortRows._fields.index("has_deferred") * I64.size
        code.store(code.integer(1), addresses.weights + flag)


def _share(code: Builder, unit: int) -> tuple[Any, ShortRows, Value, Value]:
    """The frame's addresses and rows, and this task's first row and its end."""
    addresses = records.read(code, Frame(), code.frame).addresses
    rows = records.read(code, ShortRows(), addresses.weights)
    tasks = records.read(code, TaskCount(), code.params).tasks
    units = rows.count // unit
    first, end = (units * (code.index + i) // tasks * unit for i in (0, 1))
    return addresses, rows, first, end + rows.count % unit * ((code.index + 1) // tasks)


def _pieces(width: int, longest: int) -> Iterator[tuple[int, int]]:
    """Where each starts, and its length, which is a power of two."""
    start = 0
    while start < width:
        length = min(longest, 1 << (width - start).bit_length() - 1)
        yield start, length
        start += length
