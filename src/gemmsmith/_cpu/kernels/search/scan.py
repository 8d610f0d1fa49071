"""A task of a search: readies a block of queries, and has the driver sweep points past it."""

from typing import NamedTuple

from ...._core.operands import Operands
from ...jit import records
from ...jit.builder import Builder
from ...jit.values import I32, Index, Value, minimum, select
from ...machine.families import Family
from ..abi import Frame
from ..estimates import Estimator
from ..memory import Matrix, Span, spans
from ..selection import STATE_BYTES, TERM_OFFSET
from .layout import Addresses, Method, Progress, Search, shortlist_of
from .scoring import folded, numbers


class PointScan(NamedTuple):
    family: Family
    method: Method

    @property
    def _lanes(self) -> int:
        return self.family.vector_bytes // self.method.estimates.size

    def generate(self, code: Builder) -> None:
        method, size = self.method, self.method.estimates.size
        frame = records.read(code, Frame(), code.frame)
        search = records.read(code, method.known, code.params)
        tasks, given = search.tasks, frame.addresses
        band, slice_ = code.index // tasks.slices, code.index % tasks.slices
        top = band * tasks.rows
        queries, points = method.matrices(code, self.family, search.vectors, given.a, given.b)
        centre, copy, states, column_terms = (code.scratch + x for x in search.offsets)
        shortlists = shortlist_of(code, method.keeping, search, frame, slice_, top)
        estimator = Estimator(code, method.metric, search.selection.slack)

        if method.is_centred:
            self._find_centre(search, points, centre)
        for i in code.range(0, minimum(search.m - top, tasks.rows)):
            shortlist, state = shortlists.of_row(i), states + i * STATE_BYTES
            with code.when(code.round.equals(0)):
                shortlist.clear()
            square = self._copy(search, queries.at(top + i), centre, copy + i * search.copy_row)
            term = estimator.row_term(square)
            code.store(estimator.limit(shortlist.cost(shortlist.worst()), term), state)
            code.store(term, state + TERM_OFFSET)

        addresses = Addresses(
            queries.at(top).address, given.b, states, shortlists.indices, shortlists.scores
        )
        progress = records.spill(code, Progress(search, addresses))
        first = slice_ * tasks.slice_blocks + code.round * tasks.round_blocks
        stop = minimum((slice_ + 1) * tasks.slice_blocks, tasks.blocks)
        for block in code.range(first, minimum(first + tasks.round_blocks, stop)):
            # Scratch holds one block, and the driver counts from the first query and point.
            operands = Operands.filled(code.integer(0))._replace(
                a=copy - top * search.copy_row,
                b=given.b,
                c=column_terms - block * tasks.cols * size,
                weights=centre,
                out=states - top * STATE_BYTES,
            )
            code.call(
                search.driver,
                records.spill(code, Frame(operands, progress)),
                code.params + records.size_of(search),
                code.scratch,
                index=band * tasks.blocks + block,
            )

    def _find_centre(self, search: Search, points: Matrix, centre: Value) -> None:
        """The error of a product grows with the norms, so both factors are moved near the origin.

        Any centre gives the same answer. A median of medians of nine points ignores stray ones.
        """
        code, number = points.code, self.method.estimates.number
        samples = [points.at((search.n - 1) * i // 8) for i in range(9)]
        for p, span in spans(code, search.vectors.width, self._lanes):
            values = [numbers(x, p, span, number) for x in samples]
            values = [select((x - x).equals(0), x, 0) for x in values]
            median = _median(*(_median(*values[i::3]) for i in range(3)))
            code.store(median, centre + p * number.size)

    def _copy(self, search: Search, query: Matrix, centre: Value, target: Value) -> Value:
        """Returns the copy's squared norm."""
        code, method = query.code, self.method
        number = I32 if method.is_exact else method.estimates.number
        squares = code.variable(code.constant(number.by(self._lanes), 0))

        def moved(p: Index, span: Span) -> Value:
            x = numbers(query, p, span, number)
            return x - code.load(x.type, centre + p * number.size) if method.is_centred else x

        for p, span in spans(code, search.vectors.width, self._lanes):
            x = moved(p, span)
            code.store(x.to(method.term), target + p * method.term.size)
            squares.value += x * x
        code.forget([squares])
        return folded(squares.value).to(method.estimates.number)


def _median(x: Value, y: Value, z: Value) -> Value:
    low, high = select(x < y, x, y), select(x < y, y, x)
    return select(z < low, low, select(z > high, high, z))
