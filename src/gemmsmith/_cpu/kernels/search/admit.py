"""Scores the points of a tile that the estimates could not rule out, and keeps the best."""

from collections.abc import Iterator
from typing import NamedTuple

from ...jit import records
from ...jit.builder import Builder
from ...jit.values import BIT, I64, Type, Value, select
from ...machine.families import Family
from ..estimates import Estimator
from ..selection import STATE_BYTES, TERM_OFFSET, Hits, bits_of
from .layout import Method, Progress
from .scoring import cost_of, folded
from .shortlist import Shortlist

_FAR = 3e38  # finite in float32, so that it stays a number when a lane is tagged on


class Admit(NamedTuple):
    family: Family
    method: Method
    tile_cols: int  # a power of two, up to 64

    def generate(self, code: Builder) -> None:
        method, lanes, number = self.method, self.tile_cols, self.method.estimates.number
        search, addresses = records.read(code, Progress(method.known), code.frame)
        hits = records.read(code, Hits(), code.params)
        estimator = Estimator(code, method.metric, search.selection.slack)
        queries, points = method.matrices(
            code, self.family, search.vectors, addresses.query, addresses.points
        )
        shortlists = Shortlist(code, method.keeping, search.k, addresses.indices, addresses.scores)
        top = (hits.state - addresses.state) // STATE_BYTES
        existing = code.integer(-1) >> 64 - hits.cols

        def estimates(i: Value) -> Value:
            return code.load(number.by(lanes), code.scratch + i * lanes * number.size)

        def admit(i: Value, lane: Value) -> None:
            index, shortlist = hits.point + lane, shortlists.of_row(top + i)
            pair = queries.at(top + i), points.at(index)
            cost = cost_of(method.metric, *pair, search.vectors.width, method.keeping.score)
            shortlist.offer(shortlist.entry(cost, index))

        def tighten(i: Value) -> None:
            shortlist, state = shortlists.of_row(top + i), hits.state + i * STATE_BYTES
            term = code.load(number, state + TERM_OFFSET)
            code.store(estimator.limit(shortlist.cost(shortlist.worst()), term), state)

        def within_limit(i: Value) -> Value:
            limit = code.load(number, hits.state + i * STATE_BYTES).splat(lanes)
            return bits_of(estimates(i) > limit) ^ -1

        def in_order(i: Value, waiting: Value) -> None:
            for lane in _set_bits(code, waiting):
                admit(i, lane)
            tighten(i)

        def best_first(i: Value, waiting: Value) -> None:
            rest = code.variable(waiting)
            for _ in code.repeat(lambda: rest.value.differs(0)):
                lane = _likeliest_of(code, estimates(i), rest.value)
                admit(i, lane)
                tighten(i)
                rest.value &= (code.integer(1) << lane ^ -1) & within_limit(i)

        if method.keeping.is_single:
            # Each row's likeliest goes first, and as a rule its limit leaves no other. In loops of
            # their own, the steps are short enough for the CPU to overlap those of several rows.
            likeliest = code.stack(I64.bits * I64.size)
            for i in _set_bits(code, hits.rows):
                code.store(_likeliest(estimates(i), hits.cols), likeliest + i * I64.size)
                code.prefetch(queries.at(top + search.tasks.rows + i).address, level=2)
            for i in _set_bits(code, hits.rows):
                admit(i, code.load(I64, likeliest + i * I64.size))
                tighten(i)
        for i in _set_bits(code, hits.rows):
            waiting = existing & within_limit(i)
            if method.keeping.is_single:
                waiting &= code.integer(1) << code.load(I64, likeliest + i * I64.size) ^ -1
            with code.when(waiting.differs(0)):
                (best_first if method.admits_best_first else in_order)(i, waiting)


def _set_bits(code: Builder, word: Value) -> Iterator[Value]:
    """Loops over their positions."""
    with code.when(word.differs(0)):
        rest = code.variable(word)
        for _ in code.repeat(lambda: rest.value.differs(0)):
            yield code.intrinsic("cttz.i64", I64, rest.value, code.constant(BIT, 1))
            rest.value &= rest.value - 1


def _likeliest_of(code: Builder, estimates: Value, wanted: Value) -> Value:
    """Always a lane whose bit is set in `wanted`."""
    lanes = estimates.type.lanes
    bits = wanted.to(Type(False, lanes))
    is_wanted = code.emit(BIT.by(lanes), f"bitcast {bits} to {BIT.by(lanes)}")
    lane = _likeliest(select(is_wanted, estimates, _FAR), code.integer(lanes))
    first = code.intrinsic("cttz.i64", I64, wanted, code.constant(BIT, 1))
    return select((wanted >> lane & 1).differs(0), lane, first)


def _likeliest(estimates: Value, cols: Value) -> Value:
    """The lane with the least estimate, as a rule, and always one of the first `cols`."""
    lanes = estimates.type.lanes
    whole = estimates.type.by(0)._replace(is_float=False)
    bits = estimates.viewed_as(whole)
    positions = bits.like(range(lanes))
    tagged = (bits & -lanes | positions).viewed_as(estimates.type.by(0))
    tagged = select(positions < cols.to(whole).splat(lanes), tagged, float("inf"))
    least = folded(tagged, lambda x, y: select(x < y, x, y))
    return (least.viewed_as(whole) & lanes - 1).to(I64, signed=False)
