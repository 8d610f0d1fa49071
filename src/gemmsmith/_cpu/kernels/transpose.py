"""Reads the rows of a column-major matrix, by transposing in registers."""

from collections.abc import Iterator

from ..jit.values import Index, Value, concatenate
from .memory import Matrix, Span, picked, spans

_SEGMENT_BYTES = 16  # x86 shuffles are cheapest within these


def rows_of(
    matrix: Matrix,
    rows: Index,
    span: Span,
    *,
    whole_lines: bool = False,
    is_unrolled: bool = False,
    ahead: tuple[int, int] | None = None,
) -> Iterator[tuple[Index, Value]]:
    """Loops over the first `span` of each row, whatever the layout. Yields raw vectors.

    Loading a column in short pieces saves shuffles. `whole_lines` visits each cache line once
    instead, which survives the strides that map every column to one cache set. `ahead` is
    the distance, in rows and columns, at which to prefetch.
    """
    code = matrix.code
    is_interleaved = matrix.T.has_dense_rows and matrix.has_short_gaps(span)
    if is_interleaved and isinstance(rows, int) and matrix.col == rows * matrix.format.size:
        dense, size = matrix.T, rows * span.lanes
        vectors = [dense.at(0, x).load(span) for x in range(0, size, span.lanes)]
        for place in range(rows):
            yield place, picked(vectors, range(place, size, rows), matrix.format.parts)
        return
    height = span.lanes if whole_lines else min(span.lanes, _SEGMENT_BYTES // matrix.format.size)
    height = matrix.T.run(height)
    if not matrix.is_by_columns(span.lanes) or height == 1:
        for i in code.range(0, rows, is_unrolled=is_unrolled):
            yield i, matrix.at(i).load(span)
        return
    columns = [matrix.T.at(span.clamp(lane)) for lane in range(span.lanes)]
    for top, piece in spans(code, rows, height, is_unrolled=is_unrolled):
        if ahead:
            for column in columns:
                code.prefetch(column.at(0, top).T.at(*ahead).address, level=2)
        pieces = [column.at(0, top).load(piece) for column in columns]
        vectors = [concatenate(pieces[i::height]) for i in range(height)]
        for i, row in enumerate(transposed(vectors, matrix.format.size)):
            if (exists := i == 0 or piece.used > i) is not False:
                with code.when(exists):
                    yield top + i, row


def transposed(vectors: list[Value], element_bytes: int) -> list[Value]:
    """Transposes each of the squares that lie side by side in these vectors."""
    side = len(vectors)
    segment = min(side, _SEGMENT_BYTES // element_bytes)
    elements = vectors[0].type.size // element_bytes
    parts = vectors[0].type.lanes // elements

    def shuffled(x: Value, y: Value, order: list[int]) -> Value:
        return x.shuffle([e * parts + part for e in order for part in range(parts)], y)

    # Zipping the two halves of a group, log2 times over, transposes within segments.
    half = segment // 2
    for _ in range(segment.bit_length() - 1):
        zipped = []
        for i in range(side):
            first = i - i % segment + i % segment // 2
            order = [
                e - e % segment + i % 2 * half + e % segment // 2 + e % 2 * elements
                for e in range(elements)
            ]
            zipped.append(shuffled(vectors[first], vectors[first + half], order))
        vectors = zipped

    # Then whole segments change places across the diagonal.
    distance = segment
    while distance < side:
        vectors = [
            shuffled(
                vectors[i & ~distance],
                vectors[i | distance],
                [
                    e & ~distance | i & distance | bool(e & distance) * elements
                    for e in range(elements)
                ],
            )
            for i in range(side)
        ]
        distance *= 2
    return vectors
