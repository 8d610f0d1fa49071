"""A sum of bools is settled at its first true term. These loops stop once all their sums are."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator

from ..jit.builder import Builder
from ..jit.values import BIT, I8, I64, Index, Value, maximum, minimum, select
from .arithmetic import Arithmetic
from .memory import Span

_GROWTH = 4  # each look comes this many times later, so that a sparse product pays for few
_LAST_TERMS = 16  # a multiple of any run in a group of axes
_EIGHT_TRUE = 0x0101010101010101


def terms(
    math: Arithmetic,
    start: Index,
    stop: Index,
    step: int,
    first_look: int,
    is_settled: Callable[[], Value],
) -> Iterator[Index]:
    """A kernel's loop along k. With bools, it asks `is_settled` after about so many terms."""
    code, first_look = math.code, max(1, first_look // step) * step
    if math.formula.sums.kind != "b" or (stop - start <= first_look) is True:
        yield from code.range(start, stop, step)
        return
    done = code.variable(start)
    for _ in code.range(start, stop, step, until=lambda: (done.value >= stop) | is_settled()):
        first = done.value
        done.value = code.integer(minimum((first - start) * _GROWTH + first_look + start, stop))
        yield from code.range(first, done.value, step)
    code.forget([done])


def every(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.and_, conditions)


def _any_lane(code: Builder, bits: Value) -> Value:
    return code.intrinsic(f"vector.reduce.or.{bits.type.suffix}", BIT, bits)


def has_true_lane(code: Builder, sums: Value) -> Value:
    return _any_lane(code, sums.differs(0))


def is_all_true(code: Builder, sums: Value, span: Span) -> Value:
    is_false = sums.equals(0)
    return _any_lane(code, is_false if span.is_whole else is_false & span.mask(code, 1)) ^ 1


class FalseFinder:
    """Looks for a partial sum of bools that is still false. A true one stays so, and is skipped."""

    def __init__(
        self,
        code: Builder,
        rows: tuple[Index, Index],
        row_at: Callable[[Index], tuple[Value, Index]],
    ) -> None:
        """`row_at` gives the address of a row's sums, and how many there are."""
        self._code, self._row_at, self._stop = code, row_at, rows[1]
        self._row, self._col = code.variable(rows[0]), code.variable(0)

    def blocks(
        self, start: Index, stop: Index, step: Index, first_term: Index
    ) -> Iterator[tuple[Index, Index]]:
        """Blocks of k. Once the sums are settled, a last short block only delivers them."""
        code = self._code
        position = code.variable(start)
        for _ in code.range(start, stop, step, until=lambda: position.value >= stop):
            with code.when(position.value > first_term):
                self._advance()
            last = maximum(
                stop - 1 & -_LAST_TERMS, stop - 1 - code.integer(stop - 1 - start) % step
            )
            here = select(self._row.value >= self._stop, last, position.value)
            position.value = here + step
            yield here, minimum(stop - here, step)

    def _advance(self) -> None:
        code, row, col = self._code, self._row, self._col
        has_false = code.variable(code.constant(BIT, 0))
        for i in code.range(row.value, self._stop, until=lambda: has_false.value):
            address, count = self._row_at(i)
            for type, true in (I64, _EIGHT_TRUE), (I8, 1):
                stop = count - (type.size - 1)
                for j in code.range(col.value, stop, type.size, until=lambda: has_false.value):
                    has_false.value = code.load(type, address + j).differs(true)
                    col.value = select(has_false.value, j, j + type.size)
            has_false.value = col.value < count
            row.value = select(has_false.value, i, i + 1)
            col.value = select(has_false.value, col.value, 0)
