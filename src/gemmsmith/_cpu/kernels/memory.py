"""Loads and stores of raw vectors, for any stride and any number of elements."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..jit.builder import Builder
from ..jit.values import (
    BIT,
    I32,
    Index,
    Type,
    Value,
    ceil_power_of_two,
    concatenate,
    minimum,
    select,
)
from ..machine.families import Family
from .formats import Format
from .offsets import Cursor, Stride, advanced

MAX_INTERLEAVED = 4  # rows whose elements take turns in memory, such as the colours of pixels


class Span(NamedTuple):
    """A vector of `lanes` elements, of which the first `used`, at least one, exist."""

    lanes: int
    used: Index

    @classmethod
    def whole(cls, lanes: int) -> "Span":
        return cls(lanes, lanes)

    @property
    def is_whole(self) -> bool:
        return self.used == self.lanes

    def clamp(self, lane: int) -> Index:
        """The lane, or the last one that exists."""
        return lane and minimum(lane, self.used - 1)

    def mask(self, code: Builder, parts: int) -> Value:
        elements = [lane // parts for lane in range(self.lanes * parts)]
        if isinstance(self.used, int):
            return code.constant(BIT.by(len(elements)), [x < self.used for x in elements])
        return self.used.to(I32).splat(len(elements)) > code.constant(
            I32.by(len(elements)), elements
        )


def spans(
    code: Builder, size: Index, lanes: int, start: Index = 0, *, is_unrolled: bool = False
) -> Iterator[tuple[Index, Span]]:
    """Covers `size` elements: a loop of whole vectors, then the rest."""
    rest = (size - start) % lanes
    for position in code.range(start, size - rest, lanes, is_unrolled=is_unrolled):
        yield position, Span.whole(lanes)
    if rest != 0:
        with code.when(rest > 0):
            yield size - rest, Span(lanes, rest)


class Matrix(NamedTuple):
    """A place in memory, seen as a matrix. Vectors run along its rows."""

    code: Builder
    family: Family
    format: Format
    address: Value
    row: Stride
    col: Stride

    @property
    def T(self) -> "Matrix":
        return self._replace(row=self.col, col=self.row)

    @property
    def has_dense_rows(self) -> bool:
        return self.col == self.format.size

    @property
    def has_tables(self) -> bool:
        return isinstance(self.row, Cursor) or isinstance(self.col, Cursor)

    def run(self, lanes: int) -> int:
        """How many of a vector's elements one load takes, as a rule."""
        if isinstance(self.col, Cursor):
            table = self.col.table
            return lanes if table.is_mostly_whole(lanes) else min(lanes, table.run)
        return lanes if self.has_dense_rows else 1

    def is_by_columns(self, lanes: int) -> bool:
        """Whether it is quicker to load columns and transpose them."""
        return self.T.run(lanes) > self.run(lanes)

    def has_short_gaps(self, span: Span) -> bool:
        """Whether it is quicker to load whole vectors, gaps and all, and pick the elements out."""
        if not (isinstance(self.col, int) and span.is_whole) or self.has_dense_rows:
            return False
        step, rest = divmod(abs(self.col), self.format.size)
        return not rest and 0 < step <= min(MAX_INTERLEAVED, span.lanes // 2)

    def visits_every_lane(self, span: Span) -> bool:
        """Whether a load of a length that is not compiled in fetches each lane, used or not."""
        if isinstance(span.used, int) or isinstance(self.col, Cursor) or self.col == 0:
            return False
        return not (self.has_dense_rows and self._can_mask(span))

    def at(self, i: Index, j: Index = 0) -> "Matrix":
        down, row = advanced(self.code, self.row, i)
        address = self.address + down
        across, col = advanced(self.code, self.col, j)
        return Matrix(self.code, self.family, self.format, address + across, row, col)

    def moved(self, offset: Index) -> "Matrix":
        return self._replace(address=self.address + offset)

    def load(self, span: Span, *, zeroes_rest: bool = False) -> Value:
        """Reads nothing past the first or last element. Spare lanes are arbitrary unless zeroed."""
        code, parts = self.code, self.format.parts
        if isinstance(self.col, Cursor) and span.lanes > 1:
            return self._load_by_table(self.col, span, zeroes_rest)
        if span.lanes == 1 or (self.has_dense_rows and span.is_whole):
            return code.load(self._vector(span.lanes), self.address)
        if self.has_dense_rows and self._can_mask(span):
            return code.load(self._vector(span.lanes), self.address, span.mask(code, parts))
        if self.has_dense_rows and isinstance(span.used, int):
            return self._load_pieces(span.lanes, span.used)
        if self.has_short_gaps(span):
            return self._load_with_gaps(span.lanes)
        if self.col == 0:
            raw = self.load(Span.whole(1)).shuffle([*range(parts)] * span.lanes)
        else:
            elements = (self.at(0, span.clamp(lane)) for lane in range(span.lanes))
            raw = concatenate([element.load(Span.whole(1)) for element in elements])
        return select(span.mask(code, parts), raw, 0) if zeroes_rest and not span.is_whole else raw

    def store(self, raw: Value, span: Span) -> None:
        code, parts = self.code, self.format.parts
        if isinstance(self.col, Cursor) and span.lanes > 1:
            self._store_by_table(self.col, raw, span)
        elif span.lanes == 1 or (self.has_dense_rows and span.is_whole):
            code.store(raw, self.address)
        elif self.has_dense_rows and self._can_mask(span):
            code.store(raw, self.address, span.mask(code, parts))
        elif isinstance(span.used, int):
            done = 0
            while done < span.used:
                piece = _largest_piece(span.used - done) if self.has_dense_rows else 1
                lanes = range(done * parts, (done + piece) * parts)
                code.store(raw.shuffle(lanes), self.at(0, done).address)
                done += piece
        else:
            self._store_in_loop(raw, span, 1)

    def _load_with_gaps(self, lanes: int) -> Value:
        assert isinstance(self.col, int)
        size = self.format.size
        places = [lane * self.col // size for lane in range(lanes)]
        first, last = min(places), max(places) + 1 - lanes
        starts = [*range(first, last, lanes), last]  # the last moves back, to end with an element
        vectors = [self.code.load(self._vector(lanes), self.address + x * size) for x in starts]
        loaded = [start + lane for start in starts for lane in range(lanes)]
        return picked(vectors, [loaded.index(x) for x in places], self.format.parts)

    def _store_in_loop(self, raw: Value, span: Span, piece: int) -> None:
        code, buffer = self.code, self.code.stack(raw.type.size)
        code.store(raw, buffer)
        for lane in code.range(0, span.used, piece):
            elements = code.load(self._vector(piece), buffer + lane * self.format.size)
            code.store(elements, self.at(0, lane).address)

    def _load_by_table(self, cursor: Cursor, span: Span, zeroes_rest: bool) -> Value:
        code, dense = self.code, self._replace(col=self.format.size)
        piece = min(cursor.table.run, span.lanes)
        if piece == span.lanes:
            return dense.load(span, zeroes_rest=zeroes_rest)

        def in_pieces() -> Value:
            starts = (x and minimum(x, span.used - piece) for x in range(0, span.lanes, piece))
            raw = concatenate(
                [code.load(self._vector(piece), self.at(0, x).address) for x in starts]
            )
            is_cut = zeroes_rest and not span.is_whole
            return select(span.mask(code, self.format.parts), raw, 0) if is_cut else raw

        if not cursor.table.is_mostly_whole(span.lanes):
            return in_pieces()
        raw, is_whole = (
            code.variable(code.constant(self._vector(span.lanes), 0)),
            self._is_run(span),
        )
        with code.when(is_whole):
            raw.value = dense.load(span, zeroes_rest=zeroes_rest)
        with code.when(is_whole ^ 1):
            raw.value = in_pieces()
        code.forget([raw])
        return raw.value

    def _store_by_table(self, cursor: Cursor, raw: Value, span: Span) -> None:
        code, dense, parts = self.code, self._replace(col=self.format.size), self.format.parts
        piece = min(cursor.table.run, span.lanes)
        if piece == span.lanes:
            dense.store(raw, span)
        elif cursor.table.is_mostly_whole(span.lanes):
            with code.when(is_whole := self._is_run(span)):
                dense.store(raw, span)
            with code.when(is_whole ^ 1):
                self._store_in_loop(raw, span, piece)
        elif isinstance(span.used, int):
            for x in range(0, span.used, piece):
                code.store(
                    raw.shuffle(range(x * parts, (x + piece) * parts)), self.at(0, x).address
                )
        else:
            self._store_in_loop(raw, span, piece)

    def _is_run(self, span: Span) -> Value:
        """A vector spans at most one break between runs, and if it does, its length is wrong."""
        last = span.used - 1
        return (self.at(0, last).address - self.address).equals(last * self.format.size)

    def _vector(self, lanes: int) -> Type:
        return self.format.raw.by(lanes * self.format.parts)

    def _can_mask(self, span: Span) -> bool:
        if isinstance(span.used, int):
            return self.family.masks_any_lanes and span.used != _largest_piece(span.used)
        return self.format.bits >= self.family.masked_bits

    def _load_pieces(self, lanes: int, used: int) -> Value:
        if used <= 0:
            return self.code.constant(self._vector(lanes), 0)
        if used >= lanes:
            return self.code.load(self._vector(lanes), self.address)
        half = lanes // 2
        low, high = self._load_pieces(half, used), self.at(0, half)._load_pieces(half, used - half)
        return concatenate([low, high])


def picked(vectors: list[Value], elements: Iterable[int], parts: int) -> Value:
    """A vector of these elements, counted through all the vectors."""
    spare = vectors[-1:] * (ceil_power_of_two(len(vectors)) - len(vectors))
    lanes = [element * parts + part for element in elements for part in range(parts)]
    return concatenate(vectors + spare).shuffle(lanes)


def _largest_piece(count: int) -> int:
    return 1 << count.bit_length() - 1
