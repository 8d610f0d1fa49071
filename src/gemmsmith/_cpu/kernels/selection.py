"""The sink that keeps the best k: it compares a tile with each row's limit, in registers.

Rows are queries and columns are points. Nothing is stored unless a point may be among the best.
The roles that have a place for each result are used so:

- OUT is a row's state: its limit, and then its term.
- C holds the columns' terms, unless the tile brings its own squared norms.
- BIAS has no memory. Its address counts the points.
"""

import functools
import operator
from typing import Any, NamedTuple

from ..._core.operands import BIAS, OUT, C
from ..jit import records
from ..jit.records import AT_RUN_TIME
from ..jit.values import I64, Value, select
from .epilogue import Finisher, Sums
from .estimates import Estimator
from .formula import KeepBest
from .memory import Span

STATE_BYTES, TERM_OFFSET = 16, 8


class Selection(NamedTuple):
    """What the frame's `shared` points at."""

    admit: Any = AT_RUN_TIME  # takes this record, a Hits, and the tile's estimates
    slack: Any = AT_RUN_TIME


class Hits(NamedTuple):
    rows: Any = AT_RUN_TIME  # a bit for each row of the tile that has any
    state: Any = AT_RUN_TIME  # of the tile's first row
    point: Any = AT_RUN_TIME  # the index of its first column
    cols: Any = AT_RUN_TIME


def bits_of(mask: Value) -> Value:
    """A word with a bit for each lane."""
    return mask.as_bits().to(I64, signed=False)


class Selector(Finisher):
    _sink_roles = C, BIAS, OUT

    def deliver(self, tile: list[Sums]) -> None:
        math, sink = self._math, self._math.formula.epilogue.sink
        assert isinstance(sink, KeepBest)
        code, number = math.code, sink.format.number
        selection = records.read(code, Selection(), self._frame.shared)
        estimator = Estimator(code, sink.metric, selection.slack)
        rows = [list(row) for row in zip(*[iter(tile)] * _vectors_in_row(tile), strict=True)]
        lanes = tile[0].span.lanes
        column_terms = [
            x.place[C].load(Span.whole(lanes))
            if x.squares is None
            else estimator.column_term(x.squares)
            for x in rows[0]
        ]

        estimates, passed_over = [], []
        for row in rows:
            state = row[0].place[OUT].address
            limit, term = (code.load(number, state + x).splat(lanes) for x in (0, TERM_OFFSET))
            estimates.append(
                [
                    estimator.estimate(x.vector.to(number), term, column_term, math.family.has_fma)
                    for x, column_term in zip(row, column_terms, strict=True)
                ]
            )
            passed_over.append(functools.reduce(operator.and_, (x > limit for x in estimates[-1])))

        def has_hit(passed: Value) -> Value:
            return bits_of(passed).differs((1 << lanes) - 1)

        # Spare rows and lanes may raise a false alarm, which `admit` sees through.
        with code.when(has_hit(functools.reduce(operator.and_, passed_over))):
            buffer = code.stack(len(rows) * sink.tile_cols * number.size)
            hit_rows = code.integer(0)
            for i, (row, passed) in enumerate(zip(rows, passed_over, strict=True)):
                for v, estimate in enumerate(estimates[i]):
                    code.store(estimate, buffer + (i * sink.tile_cols + v * lanes) * number.size)
                hit_rows |= select(has_hit(passed) & row[0].exists, 1 << i, 0)
            first, cols = tile[0].place, sum(x.span.used for x in rows[0])
            hits = Hits(hit_rows, first[OUT].address, first[BIAS].address, cols)
            code.call(selection.admit, self._frame.shared, records.spill(code, hits), buffer)


def _vectors_in_row(tile: list[Sums]) -> int:
    """OUT has no step along a row, so the vectors of one row share its address."""
    return sum(x.place[OUT].address is tile[0].place[OUT].address for x in tile)
