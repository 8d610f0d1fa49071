"""One query's best k so far, kept in the memory of its results.

An *entry* is one signed integer that orders as (cost, index) does, with NaN last. So ties need no
care, and the order in which points arrive makes no difference. Its low word lies among the
indices, and its high word, if it has one, among the scores.
"""

import math
from typing import NamedTuple

from ...jit.builder import Builder
from ...jit.values import BIT, I64, Index, Type, Value, minimum, select
from ..memory import spans


class Keeping(NamedTuple):
    score: Type
    index_bits: int  # 32, so that an entry is one word, or 64
    is_single: bool  # k is 1
    sorted_lanes: int  # entries stay in order, and move this many at a time; 0 for a heap

    @property
    def entry(self) -> Type:
        return Type(False, 2 * self.index_bits)

    @property
    def entry_bytes(self) -> int:
        return I64.size + self.score.size


def _largest(whole: Type) -> int:
    return (1 << whole.bits - 1) - 1


def in_order(bits: Value) -> Value:
    """A float's bits as an integer that orders as the float does, and back again."""
    return select(bits < 0, bits ^ _largest(bits.type), bits)


def _greater(x: Value, y: Value) -> Value:
    return select(x > y, x, y)


def _lesser(x: Value, y: Value) -> Value:
    return select(x < y, x, y)


class Shortlist(NamedTuple):
    code: Builder
    keeping: Keeping
    k: Index
    indices: Value
    scores: Value

    def of_row(self, row: Index) -> "Shortlist":
        first = row * self.k
        return self._replace(
            indices=self.indices + first * I64.size,
            scores=self.scores + first * self.keeping.score.size,
        )

    def entry(self, cost: Value, index: Value) -> Value:
        bits = select(cost.equals(cost), cost, math.nan).viewed_as(self._key)
        return self._joined(in_order(bits), index)

    def cost(self, entry: Value) -> Value:
        key = (entry >> self.keeping.index_bits).to(self._key)
        return in_order(key).viewed_as(self.keeping.score)

    def clear(self) -> None:
        """Fills it with entries that are worse than any point's, and whose cost is NaN."""
        vacant = self._joined(
            self.code.constant(self._key, _largest(self._key)),
            self.code.integer((1 << self.keeping.index_bits) - 1),
        )
        for place in self.code.range(0, self.k):
            self._store(place, vacant)

    def worst(self) -> Value:
        return self.load(self.k - 1 if self.keeping.sorted_lanes else 0)

    def offer(self, entry: Value) -> None:
        """It replaces the worst, if it is better."""
        if self.keeping.is_single:
            self._store(0, _lesser(entry, self.worst()))
        elif self.keeping.sorted_lanes:
            self._insert(entry)
        else:
            with self.code.when(entry < self.worst()):
                self._sift(entry, self.code.integer(self.k))

    def finish(self, is_negated: bool) -> None:
        """Turns the entries into scores and indices, best first."""
        code = self.code
        if not (self.keeping.is_single or self.keeping.sorted_lanes):
            for done in code.range(1, self.k):
                size = code.integer(self.k - done)
                worst = self.load(0)
                self._sift(self.load(size), size)
                self._store(size, worst)
        for place in code.range(0, self.k):
            entry = self.load(place)
            cost, index = self.cost(entry), entry.to(Type(False, self.keeping.index_bits))
            code.store(index.to(I64, signed=False), self.indices + place * I64.size)
            code.store(0 - cost if is_negated else cost, self.scores + place * cost.type.size)

    def load(self, place: Index) -> Value:
        low = self.code.load(I64, self.indices + place * I64.size)
        if self.keeping.entry == I64:
            return low
        return self._joined(self.code.load(self._key, self.scores + place * self._key.size), low)

    @property
    def _key(self) -> Type:
        return self.keeping.score._replace(is_float=False)

    def _joined(self, key: Value, index: Value) -> Value:
        whole = self.keeping.entry
        return key.to(whole) << self.keeping.index_bits | index.to(whole, signed=False)

    def _store(self, place: Index, entry: Value) -> None:
        self.code.store(entry.to(I64), self.indices + place * I64.size)
        if entry.type != I64:
            self.code.store((entry >> 64).to(self._key), self.scores + place * self._key.size)

    def _insert(self, entry: Value) -> None:
        """Each place takes the middle one of its own entry, the one before, and the new one."""
        code, lanes = self.code, self.keeping.sorted_lanes
        new = entry.splat(lanes)
        before = code.variable(new.like(-_largest(I64) - 1))
        for first, span in spans(code, self.k, lanes):
            address = self.indices + first * I64.size
            mask = None if span.is_whole else span.mask(code, 1)
            own = code.load(new.type, address, mask)
            shifted = before.value.shuffle(range(lanes - 1, 2 * lanes - 1), own)
            code.store(_lesser(own, _greater(shifted, new)), address, mask)
            before.value = own
        code.forget([before])

    def _sift(self, entry: Value, size: Value) -> None:
        """Puts it in place of the top of the heap. Without branches, which would be guesses."""
        code = self.code
        levels = 64 - code.intrinsic("ctlz.i64", I64, size, code.constant(BIT, 0))
        place = code.variable(0)
        for _ in code.range(0, levels):
            left = 2 * place.value + 1
            x, y = (self.load(minimum(child, size - 1)) for child in (left, left + 1))
            sinks = (left < size) & (_greater(x, y) > entry)
            self._store(place.value, select(sinks, _greater(x, y), entry))
            place.value = select(sinks, left + (y > x).to(I64, signed=False), place.value)
        code.forget([place])
