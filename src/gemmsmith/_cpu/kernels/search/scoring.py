"""One pair's cost, computed directly. The order of its sums follows from the width alone."""

from collections.abc import Callable, Sequence

from ...._core.search import Metric
from ...jit.builder import Builder
from ...jit.values import F64, I32, I64, Index, Type, Value, minimum, select
from ..estimates import square_root
from ..formats import Format, cast, decode
from ..memory import Matrix, Span, spans

_VECTOR_BYTES = 64  # on every CPU, and nothing is fused, so that all give the same bits
_RUN_VECTORS = 64  # are added one after another, and then the runs' sums are
_EXPONENT = 0x7FF << 52


def numbers(vector: Matrix, p: Index, span: Span, number: Type) -> Value:
    """Elements from `p` on, with zeros past the end."""
    raw = vector.at(0, p).load(span, zeroes_rest=True)
    decoded = decode(vector.family, raw, vector.format)
    return cast(
        vector.family, decoded, vector.format, Format("f" if number.is_float else "i", number.bits)
    )


def folded(vector: Value, combine: Callable[[Value, Value], Value] = Value.__add__) -> Value:
    """A scalar from all its lanes, half against half."""
    while (half := vector.type.lanes // 2) > 0:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector.emit(vector.type.by(0), f"extractelement {vector}, i32 0")


def cost_of(metric: Metric, query: Matrix, point: Matrix, width: Index, score: Type) -> Value:
    if metric is Metric.COSINE:
        return 0 - _cosine(query, point, width).to(score)

    # A run of bytes' terms fits in 32 bits, which is as exact and several times as quick.
    number = I32 if query.format.bits == point.format.bits == 8 else score

    def terms(p: Index, span: Span) -> list[Value]:
        x, y = (numbers(vector, p, span, number) for vector in (query, point))
        return [x * y if metric is Metric.DOT else (difference := x - y) * difference]

    (total,) = _sums(query.code, number, width, 1, terms)
    return 0 - total if metric is Metric.DOT else total


def _cosine(query: Matrix, point: Matrix, width: Index) -> Value:
    """In float64, where narrower types can neither overflow nor underflow."""
    vectors = [(x, _scale(x, width) if x.format.number == F64 else None) for x in (query, point)]

    def terms(p: Index, span: Span) -> list[Value]:
        x, y = (
            numbers(vector, p, span, F64) * (1 if scale is None else scale.splat(span.lanes))
            for vector, scale in vectors
        )
        return [x * y, x * x, y * y]

    dot, query_square, point_square = _sums(query.code, F64, width, 3, terms)
    norms = square_root(query.code, query_square * point_square)
    cosine = select(norms.equals(0), dot, dot / norms)
    return select(cosine > 1, 1, select(cosine < -1, -1, cosine))


def _scale(vector: Matrix, width: Index) -> Value:
    """A power of two that brings the largest element near 1."""
    code, lanes = vector.code, _VECTOR_BYTES // F64.size

    def greater(x: Value, y: Value) -> Value:
        return select(x > y, x, y)

    largest = code.variable(code.constant(I64.by(lanes), 1 << 52))
    for p, span in spans(code, width, lanes):
        exponents = numbers(vector, p, span, F64).viewed_as(I64) & _EXPONENT
        largest.value = greater(largest.value, exponents)
    code.forget([largest])
    return (_EXPONENT - folded(largest.value, greater)).viewed_as(F64)


def _sums(
    code: Builder,
    number: Type,
    width: Index,
    count: int,
    terms: Callable[[Index, Span], Sequence[Value]],
) -> list[Value]:
    lanes = _VECTOR_BYTES // number.size
    run, zeros = _RUN_VECTORS * lanes, code.constant(number.by(lanes), 0)
    is_short = isinstance(width, int) and width <= run
    no_total = zeros if number.is_float else code.constant(F64.by(lanes), 0)
    totals = [code.variable(no_total) for _ in range(count)]
    for start in code.range(0, width, run):
        sums = [code.variable(zeros) for _ in range(count)]
        for p, span in spans(code, minimum(start + run, width), lanes, start, is_unrolled=is_short):
            for total, term in zip(sums, terms(p, span), strict=True):
                total.value = _plus(total.value, term, zeros)
        for total, part in zip(totals, sums, strict=True):
            total.value = _plus(total.value, part.value.to(no_total.type.by(0)), no_total)
        code.forget(sums)
    code.forget(totals)
    return [folded(total.value) for total in totals]


def _plus(total: Value, term: Value, zeros: Value) -> Value:
    return term if total is zeros else total + term
