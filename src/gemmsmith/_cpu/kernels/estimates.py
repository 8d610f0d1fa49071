"""From a product to a bound on a score, which tells the points that cannot be among the best.

A *cost* is a score with the sign that makes the smallest best. A point is passed over only if its
*estimate*, made from q.p and a term for its column, is above its row's *limit*, made from the worst
cost kept and a term for the row. Then its directly computed cost is above that one too.

With u the unit roundoff, a sum of d products is off by d u |q| |p| at most. A squared distance has
three such sums, against one in the direct cost, which together come to 4 d u (|q|^2 + |p|^2).
Centring and the few other roundings add less than 32 u of the same. The other metrics need less.
Sums of integers are exact, so for them d counts as 0.
Where a norm is not to be trusted, its term is NaN, and NaN is above nothing.
"""

import math
import struct
from typing import NamedTuple

import numpy as np

from ..._core.search import Metric
from ..jit.builder import Builder
from ..jit.values import F64, Type, Value, select

_MAX_SLACK = 1 / 16
_SECOND_ORDER = 1 + 2 * _MAX_SLACK  # covers the errors of errors


def _limits(number: Type) -> "np.finfo[np.floating]":
    return np.finfo(np.dtype(f"f{number.bits // 8}"))


def slack_word(number: Type, width: int) -> int:
    """The relative error allowed for, as the bits of a float64."""
    slack = (4 * width + 32) * float(_limits(number).eps) / 2
    (word,) = struct.unpack(
        "q", struct.pack("d", slack * _SECOND_ORDER if slack <= _MAX_SLACK else math.nan)
    )
    return int(word)


def square_root(code: Builder, x: Value) -> Value:
    return code.intrinsic(f"sqrt.{x.type.suffix}", x.type, x)


class Estimator(NamedTuple):
    """Works on scalars and vectors alike. A `square` is a squared norm."""

    code: Builder
    metric: Metric
    slack_word: Value

    def row_term(self, square: Value) -> Value:
        square, slack = self._trusted(square), self._slack(square)
        if self.metric is Metric.L2:
            return slack * (square + _least_square(square)) - square
        norm = self._norm(square)
        return norm * slack if self.metric is Metric.DOT else norm

    def column_term(self, square: Value) -> Value:
        square = self._trusted(square)
        if self.metric is Metric.L2:
            return square * (1 - self._slack(square))
        norm = self._norm(square)
        return norm if self.metric is Metric.DOT else norm.like(-1) / norm

    def estimate(self, product: Value, row_term: Value, column_term: Value, fuses: bool) -> Value:
        if self.metric is Metric.COSINE:
            return product * column_term
        is_l2 = self.metric is Metric.L2
        x, y, z = (
            (product, product.like(-2), column_term)
            if is_l2
            else (-row_term, column_term, -product)
        )
        return self.code.intrinsic(f"fma.{x.type.suffix}", x.type, x, y, z) if fuses else x * y + z

    def limit(self, worst_cost: Value, row_term: Value) -> Value:
        worst = worst_cost.to(row_term.type)
        if self.metric is Metric.COSINE:
            return (worst + self._slack(worst)) * row_term
        return worst + row_term if self.metric is Metric.L2 else worst

    def _slack(self, like: Value) -> Value:
        slack = self.slack_word.viewed_as(F64).to(like.type.by(0))
        return slack.splat(like.type.lanes) if like.type.lanes else slack

    def _trusted(self, square: Value) -> Value:
        """NaN if a product with the vector might overflow, or its norm is too small a divisor."""
        is_safe = square < float(_limits(square.type).max) / 16
        if self.metric is Metric.COSINE:
            is_safe &= square > _least_square(square)
        return select(is_safe, square, math.nan)

    def _norm(self, square: Value) -> Value:
        is_dot = self.metric is Metric.DOT
        return square_root(self.code, square + _least_square(square) if is_dot else square)


def _least_square(like: Value) -> float:
    """The slack's share of this covers all that underflow can lose."""
    limits = _limits(like.type)
    return 4 * float(limits.tiny) / float(limits.eps)
